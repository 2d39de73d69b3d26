// A small program with something of everything, for read_test.c and the fuzzer. make_sample.py serializes it.
module @sample {
  sdy.mesh @mesh = <["i"=1]>
  func.func public @main(%w: tensor<4x4xf32> {jax.const = true} loc("w"),
                         %x: tensor<2x4xf32> {tf.aliasing_output = 0 : i32, mhlo.memory_kind = "device"} loc("x"),
                         %i: tensor<2x1xi32> loc("i"))
      -> (tensor<2x4xf32>, tensor<2xf32> {mhlo.memory_kind = "pinned_host"}, tensor<10xi1>, tensor<2xi4>, tensor<1x1x2xf32>) {
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %bits = stablehlo.constant dense<[true, false, false, true, true, false, false, false, false, true]> : tensor<10xi1>
    %nibbles = stablehlo.constant dense<[-1, 7]> : tensor<2xi4>
    %dead = stablehlo.sine %x : tensor<2x4xf32>
    %first = call @layer(%x, %w) : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32> loc("jit(f)/first"(callsite("f"("/lib/site-packages/jax/_src/api.py":1:1) at "f"("model.py":10:1))))
    %sharded = sdy.sharding_constraint %first <@mesh, [{"i"}, {}]> : tensor<2x4xf32>
    %start = stablehlo.constant dense<0> : tensor<i32>
    %count = stablehlo.constant dense<3> : tensor<i32>
    %loop:2 = stablehlo.while(%n = %start, %y = %sharded) : tensor<i32>, tensor<2x4xf32> cond {
      %more = stablehlo.compare LT, %n, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %next = func.call @layer(%y, %w) : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32> loc("jit(f)/second"("f"("model.py":20:1)))
      stablehlo.return %count, %next : tensor<i32>, tensor<2x4xf32>
    }
    %rows = "stablehlo.gather"(%loop#1, %i) {slice_sizes = array<i64: 1, 4>, dimension_numbers = #stablehlo.gather<
        offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}
        : (tensor<2x4xf32>, tensor<2x1xi32>) -> tensor<2x4xf32>
    %sums = stablehlo.reduce(%rows init: %zero) applies stablehlo.add across dimensions = [1]
        : (tensor<2x4xf32>, tensor<f32>) -> tensor<2xf32>
    %pair = stablehlo.custom_call @pair(%sums) {mhlo.backend_config = {axes = [1, 2], name = "n", scale = 0.5 : f32}}
        : (tensor<2xf32>) -> tuple<tensor<i1>, tensor<2xf32>>
    %flag = stablehlo.get_tuple_element %pair[0] : (tuple<tensor<i1>, tensor<2xf32>>) -> tensor<i1>
    %chosen = "stablehlo.if"(%flag) ({
      %erf = chlo.erf %sums : tensor<2xf32> -> tensor<2xf32>
      stablehlo.return %erf : tensor<2xf32>
    }, {
      %other = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<i1>, tensor<2xf32>>) -> tensor<2xf32>
      stablehlo.return %other : tensor<2xf32>
    }) : (tensor<i1>) -> tensor<2xf32>
    %image = stablehlo.reshape %rows : (tensor<2x4xf32>) -> tensor<1x2x4xf32>
    %kernel = stablehlo.constant dense<1.5> : tensor<1x2x3xf32>
    %filtered = stablehlo.convolution(%image, %kernel) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {}
        {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
        : (tensor<1x2x4xf32>, tensor<1x2x3xf32>) -> tensor<1x1x2xf32>
    return %rows, %chosen, %bits, %nibbles, %filtered
        : tensor<2x4xf32>, tensor<2xf32>, tensor<10xi1>, tensor<2xi4>, tensor<1x1x2xf32>
  }
  func.func private @layer(%x: tensor<2x4xf32>, %w: tensor<4x4xf32>) -> tensor<2x4xf32> {
    %bias = stablehlo.constant dense<[[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0]]> : tensor<2x4xf32>
    %product = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0], precision = [DEFAULT, HIGHEST]
        : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32> loc("dot_general")
    %sum = stablehlo.add %product, %bias : tensor<2x4xf32> loc("add"("layer"("layer.py":5:1)))
    return %sum : tensor<2x4xf32>
  }
}
