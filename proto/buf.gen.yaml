version: v2
plugins:
  - local: protoc-gen-es
    out: src/lance/format
    opt: target=ts
