# A document as people type it, with one of most constructs.
openapi: 3.0
info: {title: Shop, version: 2024-01-01}
servers:
  - url: "{scheme}://shop.example:{port}/v{major}/"
    variables:
      scheme: {enum: [https]}
      port: {default: 8443}
      major: {default: 2}
x-text: &text {type: string}
paths:
  x-internal: {get: {}}
  /orders/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: *text}
    put:
      operationId: 2024
      summary: Change an order
      parameters:
        - name: country
          in: query
          schema:
            <<: *text
            enum: [NO, on, y, 2024-01-01, 007, 1_000, 1.0]
        - {name: filter, in: query, style: deepObject, schema: {type: object}}
        - {name: X-Trace, in: header, schema: {type: string, pattern: '^\w+$'}}
        - {name: seen, in: cookie, schema: {type: array, items: *text}}
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/Order'}
      responses:
        200:
          description: The order
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Order'}
    post:
      requestBody:
        content:
          multipart/form-data:
            schema:
              properties:
                scan: {type: string, format: binary}
                order: {$ref: '#/components/schemas/Order'}
            encoding:
              scan: {contentType: image/png}
components:
  schemas:
    Order:
      allOf:
        - {$ref: '#/components/schemas/Item'}
        - properties:
            parts: {type: array, items: {$ref: '#/components/schemas/Order'}}
            note: {oneOf: [*text, {$ref: '#/components/schemas/Item'}], nullable: true}
    Item:
      type: object
      properties:
        seed: {type: integer, minimum: -9223372036854776000, maximum: .inf}
        404: *text
        null: *text
