$schema: https://json-schema.org/draft/2020-12/schema
title: Weightsmith's config
type: object
additionalProperties: false
required: [models]
properties:
  isolation:
    description: Whether a step may run without a container on a machine where none can start.
    enum: [preferred, required]
    default: preferred
  handoff:
    description: The path of a hand-off folder, whose engines are built in place of any other target.
    type: string
    minLength: 1
  models:
    description: Give at least one model, by the name of its folder in results/.
    type: object
    minProperties: 1
    propertyNames:
      description: A name has letters, digits, dots, hyphens and underscores, and starts with a letter or digit.
      pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
    additionalProperties:
      type: object
      additionalProperties: false
      required: [source, targets]
      properties:
        source: &source
          description: Write hf://org/name[@revision][/file], org/name, a path, or a list of URL#sha256=DIGEST.
          type: [string, array]
          minLength: 1
          minItems: 1
          items: {type: string, minLength: 1}
        targets:
          description: Write a list such as [gguf-q8_0].
          type: array
          minItems: 1
          items: {type: string}
        options:
          type: object
          default: {}
          additionalProperties: false
          properties:
            normalize:
              type: object
              default: {}
              additionalProperties: false
              properties:
                base: *source
                text_only:
                  description: Write true to let a target that can't hold a vision part take the language model alone.
                  type: boolean
                variant:
                  description: Whether a model in Meta's format chats.
                  enum: [base, instruct]
                rope_factor:
                  description: The factor of llama3 rope scaling for a model in Meta's format.
                  type: number
                  minimum: 1
                  maximum: 1000000
                context:
                  description: The context length of a model in Meta's format.
                  type: integer
                  minimum: 1
                  maximum: 67108864
            gguf:
              type: object
              default: {}
              additionalProperties: false
              properties:
                converter: &converter
                  description: Whose converter writes this format.
                  enum: [native, upstream]
                imatrix:
                  description: The path of a text to measure an importance matrix on.
                  type: string
            onnx:
              type: object
              default: {}
              additionalProperties: false
              properties:
                converter: *converter
                provider:
                  description: Where ONNX Runtime GenAI will run the folder.
                  enum: [cpu, cuda]
                block_size:
                  description: How many 4-bit weights share a scale.
                  type: integer
                  enum: [16, 32, 64, 128, 256]
                keep_8bit:
                  description: Write a list of the matrices that int4 keeps in 8 bits, such as [lm_head, layers.0.*].
                  type: array
                  items: {type: string}
            trtllm:
              type: object
              default: {}
              additionalProperties: false
              properties:
                tensor_parallel:
                  description: The number of GPUs to split the model over.
                  type: integer
                  minimum: 1
            mlc:
              type: object
              default: {}
              additionalProperties: false
              properties:
                context:
                  description: The most tokens in a chat.
                  type: integer
                  minimum: 1
                prefill_chunk:
                  description: The most tokens of a prompt that are computed at once.
                  type: integer
                  minimum: 1
                conv_template:
                  description: The conversation template to use where none fits the model's own.
                  enum: [llama-3_1, chatml, phi-3, phi-4, tinyllama_v1_0, llama-2, mistral_default, LM]
            engine:
              type: object
              default: {}
              additionalProperties: false
              properties:
                device:
                  description: Write a Jetson like orin-nano-8gb-jp6.2, and another GPU like h100 or sm86-24gb.
                  type: string
                image:
                  description: Write a container image's name, or the path of a .sif file.
                  type: string
                  minLength: 1
                batch:
                  description: The most sequences at once.
                  type: integer
                  minimum: 1
                  maximum: 4096
                context:
                  description: The most tokens in a sequence.
                  type: integer
                  minimum: 64
                prompt:
                  description: The most tokens in a prompt.
                  type: integer
                  minimum: 32
                  maximum: 67108864
                memory_gb:
                  description: The memory that the engine may take, in place of what the device is taken to have.
                  type: number
                  exclusiveMinimum: 0
                  maximum: 1000000
            eval:
              type: object
              default: {}
              additionalProperties: false
              properties:
                enabled:
                  description: Write false to skip the gate.
                  type: boolean
                  default: true
                text:
                  description: The path of a text or JSON Lines file to evaluate on.
                  type: string
                tokens:
                  description: The most tokens of the text to evaluate on.
                  type: integer
                  minimum: 64
                  default: 4096
                max_kl:
                  description: The highest mean KL divergence from the source that passes.
                  type: number
                  minimum: 0
                min_top1:
                  description: The lowest top-1 agreement that passes, from 0 to 1.
                  type: number
                  minimum: 0
                  maximum: 1
                max_perplexity_ratio:
                  description: The highest perplexity that passes, as a multiple of the source's.
                  type: number
                  exclusiveMinimum: 0
