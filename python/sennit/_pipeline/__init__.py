"""What is behind sennit.pipeline. Each row uses only rows below it.

trainer, intents              a step from start to end; what the ranks settle before it
start, moving, checkpoint     where layers come from and go to
stage, rehearsal, gradients   PyTorch's stage and schedule; learning shapes; sums over replicas and tied weights
balancer, costs, planner      when to change the plan, and to what
passes, swapping, stores      a layer's forward and backward in each mode
holdings, catalog, job        this rank's layers; the whole model, described; one call's microbatches
team, trees and the rest      communication, and small tools
"""
