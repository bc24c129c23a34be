$schema: https://json-schema.org/draft/2020-12/schema
title: Weightsmith's config
type: object
additionalProperties: false
required: [models]
properties:
  isolation:
    description: Whether a step may run without a container on a machine where none can start.
    enum: [preferred, required]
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
        source:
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
        given:
          description: Somebody's files, to be checked in the place of the first target. The model then has no result.
          type: object
          additionalProperties: false
          required: [files]
          properties:
            files:
              description: Give each file's path, by the name that the format's converter gives it, such as model.gguf.
              type: object
              minProperties: 1
              propertyNames:
                description: A name is a relative path, none of whose parts starts with a dot.
                pattern: "^[^./][^/]*(/[^./][^/]*)*$"
              additionalProperties: {type: string, minLength: 1}
            verify: {type: boolean}
        compared:
          description: The model's part in `weightsmith compare`. It then has no result.
          type: object
          additionalProperties: false
          required: [label]
          properties:
            label: {type: string}
            is_source: {type: boolean}
            refusal: {type: string}
        # Filled in from the dataclasses that declare the options. See host/config/options.py.
        options: {}
