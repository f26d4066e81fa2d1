//! The protocol's vocabulary: methods, lists and log levels.

/// Declares an enum whose variants each stand for one word on the wire.
macro_rules! wire_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($variant,)* }

        impl $name {
            pub fn parse(word: &str) -> Option<Self> {
                match word { $($word => Some(Self::$variant),)* _ => None }
            }

            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }
    };
}

wire_enum! {
    /// A request or notification that some revision defines.
    Method {
        Initialize = "initialize",
        Discover = "server/discover",
        Ping = "ping",
        ListTools = "tools/list",
        CallTool = "tools/call",
        ListPrompts = "prompts/list",
        GetPrompt = "prompts/get",
        ListResources = "resources/list",
        ListTemplates = "resources/templates/list",
        ReadResource = "resources/read",
        Subscribe = "resources/subscribe",
        Unsubscribe = "resources/unsubscribe",
        Listen = "subscriptions/listen",
        Complete = "completion/complete",
        SetLogLevel = "logging/setLevel",
        GetTask = "tasks/get",
        UpdateTask = "tasks/update",
        CancelTask = "tasks/cancel",
        TaskResult = "tasks/result",
        ListTasks = "tasks/list",
        Elicit = "elicitation/create",
        Sample = "sampling/createMessage",
        ListRoots = "roots/list",
        Initialized = "notifications/initialized",
        Cancelled = "notifications/cancelled",
        Progress = "notifications/progress",
        Log = "notifications/message",
        ToolsChanged = "notifications/tools/list_changed",
        PromptsChanged = "notifications/prompts/list_changed",
        ResourcesChanged = "notifications/resources/list_changed",
        ResourceUpdated = "notifications/resources/updated",
        RootsChanged = "notifications/roots/list_changed",
        Acknowledged = "notifications/subscriptions/acknowledged",
        ElicitationComplete = "notifications/elicitation/complete",
        TaskChanged = "notifications/tasks",
        TaskStatus = "notifications/tasks/status",
    }
}

wire_enum! {
    /// The severity of a log message, least severe first.
    LogLevel {
        Debug = "debug",
        Info = "info",
        Notice = "notice",
        Warning = "warning",
        Error = "error",
        Critical = "critical",
        Alert = "alert",
        Emergency = "emergency",
    }
}

impl Method {
    /// The list that the request asks for.
    pub fn list(self) -> Option<ListKind> {
        ListKind::ALL.into_iter().find(|kind| kind.method() == self)
    }

    /// The member of `params` that says what the request is about, and that `Mcp-Name` mirrors.
    pub fn subject(self) -> Option<&'static str> {
        match self {
            Self::CallTool | Self::GetPrompt => Some("name"),
            Self::ReadResource => Some("uri"),
            Self::GetTask | Self::UpdateTask | Self::CancelTask | Self::TaskResult => Some("taskId"),
            _ => None,
        }
    }
}

/// One of a server's four lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl ListKind {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub fn method(self) -> Method {
        match self {
            Self::Tools => Method::ListTools,
            Self::Prompts => Method::ListPrompts,
            Self::Resources => Method::ListResources,
            Self::Templates => Method::ListTemplates,
        }
    }

    /// The member of the result that holds the items.
    pub fn member(self) -> &'static str {
        match self {
            Self::Templates => "resourceTemplates",
            other => other.capability(),
        }
    }

    /// The server capability that advertises the list.
    pub fn capability(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources | Self::Templates => "resources",
        }
    }

    /// The notification that announces a change to the list.
    pub fn changed(self) -> Method {
        match self {
            Self::Tools => Method::ToolsChanged,
            Self::Prompts => Method::PromptsChanged,
            Self::Resources | Self::Templates => Method::ResourcesChanged,
        }
    }
}
