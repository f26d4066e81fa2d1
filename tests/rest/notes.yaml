openapi: 3.0.3
info: {title: Field Notes, version: 1.0}
servers: [{url: "https://notes.example.com/v1"}]
paths:
  /notes:
    get:
      operationId: listNotes
      tags: [Notes]
      summary: List notes
      parameters:
        - {name: tag, in: query, schema: {type: array, items: {type: string}}}
        - {name: filter, in: query, schema: {type: object}}
        - {name: X-Trace, in: header, schema: {type: string}}
        - {name: Host, in: header, schema: {type: string}}
        - {name: Authorization, in: header, schema: {type: string}}
        - {name: X-Api-Key, in: header, schema: {type: string}}
    post:
      operationId: createNote
      tags: [Notes]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Note"}}}
  /notes/export:
    get: {operationId: exportNotes, tags: [Admin]}
  /notes/{id}:
    parameters: [{name: id, in: path, required: true, schema: {type: string}}]
    get: {operationId: getNote, tags: [Notes]}
    delete: {operationId: deleteNote, tags: [Notes]}
  /notes/{id}/secrets:
    get: {operationId: getSecrets, tags: [Admin]}
  /uploads:
    post:
      operationId: upload
      servers: [{url: "https://uploads.example.com"}]
components:
  schemas:
    Note:
      type: object
      required: [id, text]
      properties:
        id: {type: string, readOnly: true}
        text: {type: string}
        stars: {type: number, minimum: 0, exclusiveMinimum: true, nullable: true}
        parent: {$ref: "#/components/schemas/Note"}
