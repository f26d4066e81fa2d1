openapi: 3.1.0
info: {title: toolweir-lab-billing, version: "1"}
servers: [{url: /rest}]
paths:
  /invoices:
    get:
      operationId: listInvoices
      tags: [invoices]
      summary: List invoices
      parameters:
        - {name: status, in: query, description: Only those with this status, schema: {enum: [open, paid]}}
      responses: {200: {description: The invoices, content: {application/json: {}}}}
    post:
      operationId: createInvoice
      tags: [invoices]
      summary: Create an invoice
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Invoice"}}}
      responses: {201: {description: The new invoice, content: {application/json: {}}}}
  /invoices/{id}:
    parameters:
      - {name: id, in: path, required: true, description: The invoice's number, schema: {type: integer}}
    get:
      operationId: getInvoice
      tags: [invoices]
      summary: Read an invoice
      responses: {200: {description: The invoice, content: {application/json: {}}}, 404: {description: There is none}}
    delete:
      operationId: deleteInvoice
      tags: [invoices]
      summary: Delete an invoice
      responses: {204: {description: It is deleted}, 404: {description: There is none}}
components:
  schemas:
    Invoice:
      type: object
      required: [id, customer, cents]
      properties:
        id: {type: integer, readOnly: true}
        status: {enum: [open, paid], readOnly: true}
        customer: {type: string, description: Who is to pay}
        cents: {type: integer, minimum: 1, description: The amount}
