//! `/mcp`: a well-behaved catalog.

use mcp::rpc;
use serde_json::{Value, json};

use super::exchange::{Answer, Exchange, Stop};
use super::tools::{as_write_tool, block, delay, failure, page, read_tool, string, structured, text};

const ITEMS: [&str; 12] =
    ["anvil", "barrel", "compass", "dynamo", "easel", "funnel", "gimbal", "hinge", "ingot", "jig", "kiln", "lathe"];

pub fn tools() -> Vec<Value> {
    let code = json!({"code": {"type": "integer", "description": "A JSON-RPC error code to answer with"}});
    vec![
        read_tool("greet", "Greets a person by name.", json!({"name": string("Whom to greet")}), &["name"]),
        search(&["query"]),
        forecast(&["celsius", "fahrenheit"]),
        read_tool("list_items", "Lists the items, five a page.", json!({"cursor": string("The last nextCursor")}), &[]),
        read_tool("slow_op", "Takes its time and reports progress.", delay(), &[]),
        read_tool("fail", "Fails, as a tool error or with a JSON-RPC error code.", code, &[]),
        as_write_tool(
            read_tool("delete_record", "Deletes a record.", json!({"id": string("The record's id")}), &["id"]),
            true,
        ),
    ]
}

pub fn search(required: &[&str]) -> Value {
    read_tool("search", "Finds items by name.", json!({"query": string("Text in the name")}), required)
}

pub fn forecast(units: &[&str]) -> Value {
    let units = json!({"type": "string", "enum": units, "description": "The temperature scale"});
    let properties = json!({"city": string("The city's name"), "units": units});
    let mut tool = read_tool("get_forecast", "Gives today's weather forecast for a city.", properties, &["city"]);
    tool["outputSchema"] = json!({
        "type": "object",
        "properties": {"city": {"type": "string"}, "temperature": {"type": "number"},
                       "units": {"type": "string"}, "conditions": {"type": "string"}},
        "required": ["city", "temperature", "units", "conditions"],
    });
    tool
}

/// Runs a listed tool whose arguments fit its schema.
pub async fn call(exchange: &Exchange, tool: &str) -> Answer {
    let argument = |name| exchange.argument(name);
    Ok(match tool {
        "greet" | "greeting" => text(format!("Hello, {}!", argument("name"))),
        "search" | "lookup" => find(argument("query")),
        "get_forecast" | "weather_now" => weather(argument("city"), argument("units")),
        "list_items" => {
            let items: Vec<_> = (1..).zip(ITEMS).map(|(id, name)| json!({"id": id, "name": name})).collect();
            page("items", &items, &exchange.arguments()["cursor"], 5)
                .map_or_else(|| failure("Unknown cursor: pass the last page's nextCursor."), structured)
        }
        "slow_op" => {
            const STEPS: u32 = 4;
            let delay = exchange.delay();
            for step in 1..=STEPS {
                tokio::time::sleep(delay / STEPS).await;
                exchange.progress(step, STEPS).await;
            }
            text(format!("Finished after {} ms.", delay.as_millis()))
        }
        "fail" => match exchange.arguments()["code"].as_i64() {
            Some(code) => return Err(Stop::error(code, "Failed on request.")),
            None => failure("Failed on request."),
        },
        "delete_record" => text(format!("Deleted record {} (simulated).", argument("id"))),
        "archive_item" => text(format!("Archived item {} (simulated).", argument("id"))),
        _ => return Err(Stop::error(rpc::METHOD_NOT_FOUND, format!("{tool} is listed but not implemented"))),
    })
}

fn find(query: &str) -> Value {
    let needle = query.to_lowercase();
    let hits = (1..).zip(ITEMS).filter(|(_, name)| name.contains(&needle));
    let hits: Vec<_> = hits.map(|(id, name)| block(format!("Item {id}: {name}"))).collect();
    let ends = [block(format!("Results for \"{query}\":")), block(format!("{} found.", hits.len()))];
    json!({"content": ([&ends[..1], &hits, &ends[1..]].concat())})
}

fn weather(city: &str, units: &str) -> Value {
    let seed: usize = city.to_lowercase().bytes().map(usize::from).sum();
    let celsius = seed % 30;
    let (units, temperature) = match units {
        "fahrenheit" => (units, celsius * 9 / 5 + 32),
        "kelvin" => (units, celsius + 273),
        _ => ("celsius", celsius),
    };
    let conditions = ["sunny", "cloudy", "rainy", "windy"][seed % 4];
    structured(json!({"city": city, "temperature": temperature, "units": units, "conditions": conditions}))
}

pub fn resource(uri: &str) -> Option<String> {
    if uri == "docs://welcome" {
        return Some("Welcome to the toolweir lab. Its data is seeded, and its writes pretend.".into());
    }
    let id: usize = uri.strip_prefix("items://")?.parse().ok()?;
    Some(format!("Item {id}: {}", ITEMS.get(id.checked_sub(1)?)?))
}

pub fn prompts() -> Value {
    let arguments = json!([{"name": "text", "description": "What to summarize"}]);
    json!([{"name": "summarize", "description": "Asks for a short summary.", "arguments": arguments}])
}

pub fn prompt(exchange: &Exchange) -> Answer {
    if exchange.params()["name"] != "summarize" {
        return Err(Stop::invalid(format!("Unknown prompt {}", exchange.params()["name"])));
    }
    let request = format!("Summarize this in two sentences:\n\n{}", exchange.argument("text"));
    Ok(json!({"messages": [{"role": "user", "content": block(request)}]}))
}
