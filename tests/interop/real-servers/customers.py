"""A server on the Python SDK whose output schema has no room for a marker. It returns the values that it is given."""

from typing import Annotated, Literal

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel, Field

Email = Annotated[str, Field(pattern=r"^\S+@\S+$", json_schema_extra={"format": "email"})]


class Card(BaseModel):
    kind: Literal["card"] = "card"
    number: Annotated[int, Field(ge=0)]


class Transfer(BaseModel):
    kind: Literal["transfer"] = "transfer"
    reference: Annotated[str, Field(max_length=11)]


class Customer(BaseModel):
    id: int
    email: Email
    copies: list[Email] | None
    payments: list[Annotated[Card | Transfer, Field(discriminator="kind")]]


server = MCPServer("customers")


@server.tool()
def get(email: str, card: int, ssn: str) -> Customer:
    return Customer(id=7, email=email, copies=[email], payments=[Card(number=card), Transfer(reference=ssn)])


server.run()
