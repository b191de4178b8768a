#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "cli/predict/units.h"
#include "cli/predict/views.h"

namespace sennit::cli {
namespace {

using training::Trainer;

constexpr int kPanelWidth = 520;
constexpr int kHeight = 400;
// Of the area within the axes.
constexpr double kLeft = 75;
constexpr double kRight = kPanelWidth - 35;
constexpr double kTop = 45;
constexpr double kBottom = kHeight - 85;
constexpr int kCurvePoints = 25;
constexpr int kMostTicks = 7;

// Colours that colour-blind readers can tell apart, and a dash for print.
struct Style {
  Trainer trainer;
  training::Prediction Forecast::Row::*prediction;
  const char* label;
  const char* colour;
  const char* dashes;
};
constexpr std::array<Style, 2> kStyles = {{{Trainer::kDdp, &Forecast::Row::ddp, "plain DDP", "#d55e00", "7 4"},
                                           {Trainer::kSennit, &Forecast::Row::sennit, "sennit", "#0072b2", "none"}}};

struct Point {
  double x = 0;
  double y = 0;
};

// Its words are all sennit's own, so none needs escaping.
std::string label(double x, double y, std::string_view anchor, std::string_view words) {
  return text("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor, words);
}

std::string stroke(const Style& style) {
  return text("fill='none' stroke='{}' stroke-width='2' stroke-dasharray='{}'", style.colour, style.dashes);
}

// One chart, with x on a logarithmic scale and y from 0.
class Panel {
 public:
  Panel(double least_x, double most_x, double most_y) : least_x_(least_x), most_x_(most_x), most_y_(most_y) {}

  void tick_x(double x, std::string_view words) {
    rule(across(x), kTop, across(x), kBottom, "#ddd");
    body_ += label(across(x), kBottom + 18, "middle", words);
  }
  void tick_y(double y, std::string_view words) {
    rule(kLeft, down(y), kRight, down(y), y == 0 ? "#000" : "#ddd");
    body_ += label(kLeft - 8, down(y) + 4, "end", words);
  }
  void point_out(double x, std::string_view words) {
    rule(across(x), kTop, across(x), kBottom, "#000");
    body_ += label(across(x), kTop - 5, "middle", words);
  }
  void curve(const std::vector<Point>& points, const Style& style) {
    body_ += "<polyline points='";
    for (const Point& point : points) body_ += text("{:.1f},{:.1f} ", across(point.x), down(point.y));
    body_ += text("' {}/>\n", stroke(style));
  }
  void dot(const Point& point, const Style& style) {
    body_ += text("<circle cx='{:.1f}' cy='{:.1f}' r='4' fill='{}'/>\n", across(point.x), down(point.y), style.colour);
  }

  std::string svg(int place, std::string_view title, std::string_view x_title) const {
    const double middle = (kLeft + kRight) / 2;
    return text("<g transform='translate({})'>\n<g font-size='15'>{}</g>{}{}</g>\n", place * kPanelWidth,
                label(middle, 20, "middle", title), body_, label(middle, kBottom + 40, "middle", x_title));
  }

 private:
  double across(double x) const {
    return std::lerp(kLeft, kRight, std::log(x / least_x_) / std::log(most_x_ / least_x_));
  }
  double down(double y) const { return std::lerp(kBottom, kTop, y / most_y_); }
  void rule(double x1, double y1, double x2, double y2, std::string_view colour) {
    body_ += text("<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}' stroke='{}'/>\n", x1, y1, x2, y2, colour);
  }

  double least_x_;
  double most_x_;
  double most_y_;
  std::string body_;
};

// The least of 1, 2, 5, 10, 20 and so on that is no less than `value`.
double round_number(double value) {
  const double decade = std::pow(10, std::floor(std::log10(value)));
  for (double multiple : {1, 2, 5}) {
    if (multiple * decade >= value) return multiple * decade;
  }
  return 10 * decade;
}

// The rows are in order of their ranks.
std::string scaling_panel(const Forecast& forecast, const std::vector<Forecast::Row>& rows) {
  const int doublings = std::max(1, static_cast<int>(std::ceil(std::log2(rows.back().ranks))));
  Panel panel(1, 1 << doublings, 1);
  for (int power = 0; power <= doublings; power += doublings / kMostTicks + 1) {
    panel.tick_x(1 << power, std::to_string(1 << power));
  }
  for (int fifths = 0; fifths <= 5; ++fifths) panel.tick_y(fifths / 5.0, text("{:.1f}", fifths / 5.0));
  for (const Style& style : kStyles) {
    std::vector<Point> points = {{1, 1}};
    for (const Forecast::Row& row : rows) {
      points.push_back({static_cast<double>(row.ranks), (row.*style.prediction).scaling_factor});
      panel.dot(points.back(), style);
    }
    panel.curve(points, style);
  }
  return panel.svg(0, text("Scaling factor at {}", name_bandwidth(forecast.network.bandwidth)), "Ranks");
}

std::string bandwidth_panel(const Forecast& forecast, const Forecast::Row& row) {
  const double asked = forecast.network.bandwidth;
  auto point_at = [&](const Style& style, double bandwidth) {
    training::Network network = forecast.network;
    network.bandwidth = bandwidth;
    return Point{bandwidth,
                 static_cast<double>(predict_step(forecast.file.profile, style.trainer, row.ranks, network))};
  };
  // From where the step has begun to suffer, to beyond where nothing is gained.
  const auto [lower, higher] = std::minmax(row.ddp.enough_bandwidth, row.sennit.enough_bandwidth);
  const double least = std::min(asked / 2, lower > 0 ? lower / 8 : asked);
  const double most = 2 * std::max(asked, higher);
  const double tallest = std::max(point_at(kStyles[0], least).y, point_at(kStyles[1], least).y);
  const double spacing = round_number(tallest / 6);
  const int ticks = static_cast<int>(std::ceil(tallest / spacing));

  Panel panel(least, most, ticks * spacing);
  const int first = static_cast<int>(std::ceil(std::log10(least)));
  const int last = static_cast<int>(std::floor(std::log10(most)));
  for (int power = first; power <= last; power += (last - first) / 5 + 1) {
    panel.tick_x(std::pow(10, power), name_bandwidth(std::pow(10, power)));
  }
  for (int tick = 0; tick <= ticks; ++tick) panel.tick_y(tick * spacing, name_time(std::llround(tick * spacing)));
  panel.point_out(asked, name_bandwidth(asked));
  for (const Style& style : kStyles) {
    std::vector<Point> points(kCurvePoints);
    for (int index = 0; index < kCurvePoints; ++index) {
      points[index] = point_at(style, least * std::pow(most / least, index / (kCurvePoints - 1.0)));
    }
    panel.curve(points, style);
    if (double enough = (row.*style.prediction).enough_bandwidth; enough > 0) panel.dot(point_at(style, enough), style);
  }
  return panel.svg(1, text("Step time on {} rank{}", row.ranks, row.ranks == 1 ? "" : "s"),
                   "Bandwidth. Beyond a dot, a faster link gains under 1%");
}

std::string legend() {
  std::string entries;
  double x = kPanelWidth - 120;
  for (const Style& style : kStyles) {
    entries += text("<path d='M{} {}h30' {}/>\n", x, kHeight - 18, stroke(style));
    entries += label(x + 38, kHeight - 14, "start", style.label);
    x += 140;
  }
  return entries;
}

}  // namespace

std::string forecast_as_svg(const Forecast& forecast) {
  std::vector<Forecast::Row> rows = forecast.rows;
  std::ranges::sort(rows, {}, &Forecast::Row::ranks);
  return text(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
      "font-family='sans-serif' font-size='12'>\n<title>Predicted scaling of plain DDP and of sennit</title>\n"
      "<rect width='{0}' height='{1}' fill='#fff'/>\n{2}{3}{4}</svg>\n",
      2 * kPanelWidth, kHeight, scaling_panel(forecast, rows), bandwidth_panel(forecast, rows.back()), legend());
}

}  // namespace sennit::cli
