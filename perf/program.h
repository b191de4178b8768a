#pragma once

// The whole of NAME_perf, and all that libsennit-perf.so exports. Returns the exit status.
extern "C" __attribute__((visibility("default"))) int sennit_perf_main(const char* name, int argc, char** argv);
