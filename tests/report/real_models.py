"""Three networks of keras-hub, with random weights. Each function returns what to report on, and its arguments."""

import numpy as np


def detector():
    """RetinaNet on ResNet-18, from the image to the boxes that non-maximum suppression keeps."""
    import keras_hub

    encoder = keras_hub.models.ResNetBackbone(
        input_conv_filters=[64],
        input_conv_kernel_sizes=[7],
        stackwise_num_filters=[64, 128, 256, 512],
        stackwise_num_blocks=[2, 2, 2, 2],
        stackwise_num_strides=[1, 2, 2, 2],
        block_type="basic_block",
        image_shape=(256, 256, 3),
    )
    backbone = keras_hub.models.RetinaNetBackbone(encoder, 3, 7, use_p5=True, image_shape=(256, 256, 3))
    model = keras_hub.models.RetinaNetObjectDetector(backbone, num_classes=20)

    def detect(image):
        return model.decode_predictions(model(image), image)

    return detect, (np.zeros((1, 256, 256, 3), np.float32),)


def vision_transformer():
    """ViT-Tiny."""
    import keras_hub

    backbone = keras_hub.models.ViTBackbone((224, 224, 3), 16, num_layers=12, num_heads=3, hidden_dim=192, mlp_dim=768)
    model = keras_hub.models.ViTImageClassifier(backbone, num_classes=1000)
    return lambda image: model(image), (np.zeros((1, 224, 224, 3), np.float32),)


def decoder():
    """A narrow Llama of 30 layers, which reads a prompt of 32 tokens."""
    import keras_hub

    backbone = keras_hub.models.LlamaBackbone(
        4096, num_layers=30, num_query_heads=4, num_key_value_heads=2, hidden_dim=256, intermediate_dim=704
    )
    model = keras_hub.models.LlamaCausalLM(backbone)
    tokens = np.ones((1, 32), np.int32)
    return lambda tokens, mask: model({"token_ids": tokens, "padding_mask": mask}), (tokens, tokens > 0)
