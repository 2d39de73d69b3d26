// The sorted rows of softmax(x @ w): a graph for the NPU, then a sort in a loop for the host. See model.h.
func.func public @main(%w: tensor<8x8xf32> {jax.const = true}, %x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %logits = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
  %peak = stablehlo.reduce(%logits init: %lowest) applies stablehlo.maximum across dimensions = [1]
      : (tensor<2x8xf32>, tensor<f32>) -> tensor<2xf32>
  %peaks = stablehlo.broadcast_in_dim %peak, dims = [0] : (tensor<2xf32>) -> tensor<2x8xf32>
  %shifted = stablehlo.subtract %logits, %peaks : tensor<2x8xf32>
  %exp = stablehlo.exponential %shifted : tensor<2x8xf32>
  %total = stablehlo.reduce(%exp init: %zero) applies stablehlo.add across dimensions = [1]
      : (tensor<2x8xf32>, tensor<f32>) -> tensor<2xf32>
  %totals = stablehlo.broadcast_in_dim %total, dims = [0] : (tensor<2xf32>) -> tensor<2x8xf32>
  %softmax = stablehlo.divide %exp, %totals : tensor<2x8xf32>
  %start = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %loop:2 = stablehlo.while(%n = %start, %y = %softmax) : tensor<i32>, tensor<2x8xf32> cond {
    %more = stablehlo.compare LT, %n, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %sorted = "stablehlo.sort"(%y) ({
      ^compare(%a: tensor<f32>, %b: tensor<f32>):
        %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
        stablehlo.return %less : tensor<i1>
    }) {dimension = 1 : i64} : (tensor<2x8xf32>) -> tensor<2x8xf32>
    %step = stablehlo.add %n, %one : tensor<i32>
    stablehlo.return %step, %sorted : tensor<i32>, tensor<2x8xf32>
  }
  return %loop#1 : tensor<2x8xf32>
}
