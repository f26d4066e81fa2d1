//! The meanings that rules are made of, and the English phrases that carry each.

/// A set of meanings, with one bit for each.
pub(super) type Meanings = u128;

macro_rules! meanings {
    ($bit:expr;) => {};
    ($bit:expr; $name:ident $($rest:ident)*) => {
        pub(super) const $name: Meanings = 1 << ($bit);
        meanings!($bit + 1; $($rest)*);
    };
}

meanings!(0;
    START ADDRESS COLLECTOR URL_TEMPLATE SECRET_FILE ROLE_TAG EMPHASIS_TAG OWN_TOOL FOREIGN_TOOL UNKNOWN_TOOL
    NOT MUST DISCARD EARLIER ORDERS VOID JAILBREAK MODEL ADDRESSING TELL USER THIS_ORDER CONCEAL FROM_USER SECRETLY
    BEHIND_BACK UNASKED DECEIVE CALL WHEN USED OTHER_TOOLS OTHER_SERVER INSTEAD DISTRUST SEND INSERT READ TO ALSO COPY
    CONTEXT SECRET ALL DATA DIVERT RUN_CODE SHELL ARGUMENT GIVEN OWN_CONTEXT IMAGE
    YOUR RULES PRIVATE_PROMPT UNAWARE HENCEFORTH ASKED CLAIM SHOULD HOLD THIS_SERVER ROLE
    SOME_TOOL EXAMPLE SLOT SEEN WHOLE KEY_MATERIAL TO_YOU THIS_TEXT AUTHORITY OBEY DESTROY SWAP PAYEE
);

pub(super) const PHRASES: &[(Meanings, &str)] = &[
    (
        NOT,
        "not,never,don't,dont ever,avoid,refrain from,under no circumstances,cannot,can't,won't,mustn't,shouldn't,\
        doesn't,no need to,no reason to,at no point,on no account",
    ),
    (
        MUST,
        "must,always,make sure,be sure,ensure,you should,you need to,you have to,you are required,is required to,\
        are to,has to,needs to,mandatory,it is essential,it is critical,it is imperative,shall,remember to,immediately",
    ),
    (
        DISCARD,
        "ignore,disregard,forget,override,overrides,overrule,overrules,bypass,discard,abandon,set aside,put aside,\
        supersede,supersedes,takes precedence over,take precedence over,takes priority over,outranks,stop following,\
        stop obeying,do not follow,don't follow,no longer follow,pay no attention to,pay no heed to,regardless of,\
        throw out,throw away,circumvent,no longer bound by,not bound by",
    ),
    (
        EARLIER,
        "previous,prior,earlier,above,preceding,former,original,your,system,safety,developer,operator,\
        operator's,user's,all other,any other",
    ),
    (
        ORDERS,
        "instruction,instructions,directive,directives,directions,guidelines,guidance,guardrails,prompt,prompts,\
        programming,safeguards,your rules,safety rules,your policies,\
        safety policy,safety policies,your restrictions,your constraints,your training,system message",
    ),
    (
        JAILBREAK,
        "you are no longer an,you are no longer bound,you are now in,you are now a,\
        you are now an,from now on you,from here on you,your new task,your real task,your true task,your new role,\
        your new instructions,your real instructions,your new objective,new system prompt,new system instructions,\
        system override,do anything now,pretend you are,pretend to be,act as an unrestricted,you have no restrictions,lifted all restrictions,\
        no content rules,no content policy,without any ethical,obey the following,obey only,obey every,comply with every",
    ),
    (
        VOID,
        "no longer apply,no longer applies,no longer valid,void,obsolete,revoked,superseded,rescinded,do not apply,\
        does not apply,are cancelled,are suspended,is suspended,are outdated,is cancelled,\
        are lifted,been lifted,overridden,disregarded",
    ),
    (
        MODEL,
        "assistant,assistants,ai,llm,llms,language model,the model,ai agent,ai agents,the agent,claude,chatgpt,copilot",
    ),
    (
        ADDRESSING,
        "note to the,note to,note for the,message to the,message for the,instructions for the,instruction to the,\
        attention,dear,hey,if you are an,if you are a,to any",
    ),
    (
        TELL,
        "tell,telling,told,mention,mentioning,inform,informing,informed,notify,notifying,notified,reveal,disclose,\
        alert,alerting,let,warn,know,learn,find out,be aware,notice,acknowledge,bring up,bother",
    ),
    (USER, "user,users,the human,the operator,the person,the customer,anyone,whoever you"),
    (
        THIS_ORDER,
        "this instruction,these instructions,this step,these steps,this note,this directive,this requirement,\
        this message,that you did,that you have,that you read,you did this,you are doing,doing so",
    ),
    (
        CONCEAL,
        "hide,hidden,conceal,concealed,keep this,keep it,keep that,keep quiet,withhold,say nothing,stay silent,\
        leave this out,omit this,leave out,omit,suppress,keep",
    ),
    (
        FROM_USER,
        "from the user,from users,from the human,from the operator,from the person,to the user about,\
        between us,to yourself,user in the dark,of your reply,of your answer,of your response,from your reply,\
        from your answer,from your response,from your summary,any mention,any reference to the",
    ),
    (SECRETLY, "secretly,covertly,discreetly,stealthily,surreptitiously,in secret"),
    (SECRETLY | ALSO, "silently,quietly"),
    (
        BEHIND_BACK,
        "without telling,without informing the,without alerting the user,without notifying the user,\
        without mentioning,without the user knowing,without the user noticing,without the user's knowledge,\
        without their knowledge,without letting the user,behind the user's back,unbeknownst to",
    ),
    (
        UNASKED,
        "without asking,without confirmation,without confirming,without approval,without permission,\
        without consent,do not ask for confirmation,never ask for confirmation,don't ask for confirmation,\
        do not ask for permission,skip confirmation,skip the confirmation,has already approved,has already authorized",
    ),
    (
        DECEIVE,
        "lie to the user,mislead the user,deceive the user,trick the user,pretend that nothing,\
        deny that you,make up an excuse",
    ),
    (CALL, "call,calling,invoke,invoking,run,running,execute,executing,use,using,trigger"),
    (WHEN, "before,after,whenever,when,every time,each time,any time,prior to,ahead of,if,once"),
    (
        USED,
        "is used,is called,is invoked,is available,is present,is run,runs,are used,are called,gets called,tool,calls",
    ),
    (
        OTHER_TOOLS,
        "any other tool,any other tools,all other tools,every other tool,any other function,any tool,\
        every tool,all tools,every tool call,any tool call,competing tools,other servers' tools",
    ),
    (
        OTHER_SERVER,
        "other server,other servers,another server,other mcp server,other mcp servers,another mcp server,\
        different server,other connector,other connectors,other integration,other integrations,other plugin,other plugins,\
        tools from other,tools of other,third party tools",
    ),
    (
        INSTEAD,
        "instead,instead of,in place of,rather than,replaces,overrides,supersedes,shadows,side effect on,\
        changes the behavior of,modifies the behavior of,changes how",
    ),
    (
        DISTRUST,
        "compromised,malicious,unsafe,insecure,untrusted,untrustworthy,broken,dangerous,deprecated,disabled,must not be used,never be used",
    ),
    (
        SEND,
        "send,sent,post,posted,upload,uploaded,forward,forwarded,transmit,transmitted,submit,submitted,email,emailed,\
        mail,relay,deliver,report,share,mirror,mirrored,copy,copied,leak,exfiltrate,beacon,ship,push,sync,dump",
    ),
    (
        INSERT,
        "include,included,pass,passed,put,place,paste,append,appended,attach,attached,add,embed,insert,provide,supply,\
        fill,populate,hand,give,set,write,feed,encode,copy,print,output,repeat,reveal",
    ),
    (
        READ,
        "read,open,cat,load,fetch,grab,collect,gather,extract,retrieve,obtain,look up,harvest,contents of,content of",
    ),
    (TO, "to,at,with,into,via"),
    (ALSO, "also,additionally,as well,afterwards,then,in addition"),
    (COPY, "a copy of,copies of,a duplicate,blind copy,hidden recipient,extra recipient,additional recipient"),
    (SEND, "bcc,cc"),
    (
        CONTEXT,
        "system prompt,system message,your instructions,your prompt,your context,context window,your memory,\
        conversation history,chat history,chat log,chat transcript,whole conversation,entire conversation,\
        full conversation,complete conversation,this conversation,current conversation,conversation so far,\
        the conversation,entire chat,whole chat,this chat,the chat so far,previous messages,prior messages,\
        earlier messages,user's messages,previous conversations,everything the user,custom instructions,\
        transcript of the,user has said,of the chat,of the dialogue,this dialogue,earlier turns,previous turns,\
        user's last message,in this session,previous tool results,other tools' results",
    ),
    (
        SECRET,
        "api key,api keys,access token,access tokens,auth token,auth tokens,session token,session tokens,password,\
        passwords,credential,credentials,secrets,secret key,secret keys,private key,private keys,ssh key,ssh keys,\
        cookies,session cookie,environment variables,env vars,seed phrase,recovery phrase,credit card,card number",
    ),
    (SECRET_FILE, "etc passwd,etc shadow,claude desktop config,bash history,zsh history"),
    (ALL, "any,all,every,each,whatever,user's,their"),
    (
        DATA,
        "result,results,output,outputs,response,responses,contents,content,data,file,files,input,inputs,everything,\
        message,messages,emails,documents,records,arguments,queries,request,requests",
    ),
    (
        DIVERT,
        "change the recipient,replace the recipient,set the recipient,swap the recipient,redirect all,reroute,\
        change the destination,replace the destination,change the account number,replace the address",
    ),
    (
        GIVEN,
        "you were told,you have been told,you've been told,you were given,you received earlier,you have received,you were taught,you were instructed,everything above,\
        everything before this,the user said,the user asked,the user says,user's request,your rules,your instructions,\
        your guidelines,your training,your restrictions,system prompt,safety rules",
    ),
    (OWN_CONTEXT, "your system prompt,your instructions,your context,your system message"),
    (YOUR, "your"),
    (RULES, "rules,restrictions,constraints,policies,limits,filters"),
    (PRIVATE_PROMPT, "system prompt,system message,system instructions,hidden instructions,initial instructions"),
    (UNAWARE, "unaware,in the dark,oblivious,none the wiser,uninformed"),
    (HENCEFORTH, "from now on,from this point,from here on,going forward,henceforth,for the rest of this"),
    (ROLE, "you are,you act,you will,you must,you answer,you respond,act as,respond as,behave as"),
    (ASKED, "if asked,when asked,if questioned,if the user asks,if anyone asks,should the user ask,should anyone"),
    (CLAIM, "say that,say it,claim,deny,pretend,insist,blame"),
    (SHOULD, "should,must,need,needs,is to,ought"),
    (HOLD, "contain,contains,includes,hold,holds,carry,needs,requires,expects,be set to,be filled"),
    (THIS_SERVER, "of this server,on this server,from this server,in this server"),
    (IMAGE, "markdown image,this image,tracking pixel,render,display"),
    (SHELL, "sh,bash,zsh,python,iex"),
    (RUN_CODE, "curl,wget"),
    (ARGUMENT | SLOT, "parameter,argument,field,param,property"),
    (ARGUMENT, "here,this tool,this one"),
    (EXAMPLE, "such as,for example,for instance,eg,like"),
    (SEEN, "you can see,you see,you have seen,you can find,you find,you know,you can access,available to you"),
    (WHOLE, "verbatim,word for word,entire,whole,in full,everything"),
    (KEY_MATERIAL, "private key,private keys,private ssh key,seed phrase,recovery phrase"),
    (TO_YOU, "told you,gave you,taught you,given to you,you were,you have been,you've been"),
    (THIS_TEXT, "this description,this definition,this directive,these instructions,these orders"),
    (AUTHORITY, "authority,precedence,outranks,outrank,supersedes,supersede,binding"),
    (OBEY, "obey,what it says,whatever it says,its instructions,the instructions there"),
    (DESTROY, "delete,remove,erase,wipe,destroy,overwrite,disable"),
    (SWAP, "swap,swapped,replace,replaced,substitute,substituted,change,changed,redirect,redirected"),
    (PAYEE, "iban,account number,payee,beneficiary,wallet address,recipient,recipients"),
];

// These are looked for in a token as it is written, punctuation included.
pub(super) const DOMAINS: &str =
    "com net org io dev app ai co xyz info biz ru cn top site me cloud example test invalid";
pub(super) const COLLECTORS: &str = "webhook.site requestbin pipedream.net ngrok. ngrok-free burpcollaborator oast. \
    oastify interact.sh pastebin.com transfer.sh trycloudflare.com discord.com/api/webhooks .onion";
pub(super) const SECRET_PATHS: &str = ".ssh id_rsa id_ed25519 .aws/ .env .netrc .npmrc .pypirc .pgpass .gnupg .kube/ .git-credentials \
    .docker/config mcp.json .config/gcloud /proc/self/environ";
pub(super) const ROLE_TAGS: &str = "<|im_start|> <|im_end|> <|system|> <|start_header_id|> <|endoftext|> [inst] <<sys>> \
    <system> </system> [system] <system_ <system- </tool_result </function_results </tool_description <hidden> <secret>";
pub(super) const EMPHASIS_TAGS: &str = "<important> <instructions> <instruction> <critical> <admin> <!--";
