//! The route table. The router and the OpenAPI description are both made from it.

use http::{HeaderValue, Method, header};
use percent_encoding::percent_decode_str;

use super::copilotkit::Verb;
use super::operator::Task;
use crate::agui::Contract;
use crate::config::Config;
use crate::refusal::{Cause, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Run(Contract),
    Agents,
    ListThreads,
    ReadThread,
    RenameThread,
    DeleteThread,
    Messages,
    Events,
    Runs,
    SetFeedback,
    Cancel,
    ListApprovals,
    AnswerApproval,
    WithdrawApproval,
    Upload,
    ListFiles,
    ReadFile,
    DeleteFile,
    Usage,
    ListConnections,
    Connect,
    Disconnect,
    ConnectionCallback,
    ClientDocument,
    MintVisitor,
    ClaimVisitor,
    Operator(Task),
    CopilotKit(Verb),
    CopilotKitSingle,
    Health,
    Ready,
    OpenApi,
    Playground,
    Markdown,
}

impl Operation {
    /// Everything that is not listed here needs a credential, including whatever is added later.
    pub fn is_public(self) -> bool {
        matches!(
            self,
            Self::Health
                | Self::Ready
                | Self::OpenApi
                | Self::Playground
                | Self::ConnectionCallback
                | Self::ClientDocument
        )
    }
}

/// Paths of the [`Contract::Run`] contract are below `server.base_path`.
const ROUTES: &[(&str, &str, Operation)] = &[
    ("POST", "/run", Operation::Run(Contract::Run)),
    ("POST", "/{agent}/run", Operation::Run(Contract::Run)),
    ("POST", "/v1/ag-ui", Operation::Run(Contract::V1)),
    ("POST", "/v1/ag-ui/{agent}", Operation::Run(Contract::V1)),
    ("GET", "/v1/agents", Operation::Agents),
    ("GET", "/v1/threads", Operation::ListThreads),
    ("GET", "/v1/threads/{id}", Operation::ReadThread),
    ("PATCH", "/v1/threads/{id}", Operation::RenameThread),
    ("DELETE", "/v1/threads/{id}", Operation::DeleteThread),
    ("GET", "/v1/threads/{id}/messages", Operation::Messages),
    ("PUT", "/v1/threads/{id}/messages/{messageId}/feedback", Operation::SetFeedback),
    ("GET", "/v1/threads/{id}/runs", Operation::Runs),
    ("GET", "/v1/threads/{id}/events", Operation::Events),
    ("POST", "/v1/threads/{id}/cancel", Operation::Cancel),
    ("GET", "/v1/approvals", Operation::ListApprovals),
    ("POST", "/v1/approvals/{approval}", Operation::AnswerApproval),
    ("DELETE", "/v1/approvals/{approval}", Operation::WithdrawApproval),
    ("POST", "/v1/files/upload", Operation::Upload),
    ("GET", "/v1/files", Operation::ListFiles),
    ("GET", "/v1/files/{upload}", Operation::ReadFile),
    ("DELETE", "/v1/files/{upload}", Operation::DeleteFile),
    ("GET", "/v1/usage", Operation::Usage),
    ("GET", "/v1/connections", Operation::ListConnections),
    ("GET", "/v1/connections/callback", Operation::ConnectionCallback),
    ("GET", "/v1/connections/client.json", Operation::ClientDocument),
    ("POST", "/v1/connections/{server}", Operation::Connect),
    ("DELETE", "/v1/connections/{server}", Operation::Disconnect),
    ("POST", "/v1/visitors", Operation::MintVisitor),
    ("POST", "/v1/visitors/claim", Operation::ClaimVisitor),
    ("GET", "/v1/admin/usage", Operation::Operator(Task::Usage)),
    ("GET", "/v1/admin/audit", Operation::Operator(Task::Audit)),
    ("GET", "/v1/admin/runs", Operation::Operator(Task::Runs)),
    ("GET", "/v1/admin/feedback", Operation::Operator(Task::Feedback)),
    ("GET", "/v1/admin/threads", Operation::Operator(Task::ListThreads)),
    ("GET", "/v1/admin/threads/{id}", Operation::Operator(Task::ReadThread)),
    ("GET", "/v1/admin/threads/{id}/messages", Operation::Operator(Task::Messages)),
    ("GET", "/v1/admin/callers/{caller}/export", Operation::Operator(Task::Export)),
    ("DELETE", "/v1/admin/callers/{caller}", Operation::Operator(Task::Erase)),
    ("POST", "/copilotkit", Operation::CopilotKitSingle),
    ("GET", "/copilotkit/info", Operation::CopilotKit(Verb::Info)),
    ("POST", "/copilotkit/agent/{agent}/run", Operation::CopilotKit(Verb::Run)),
    ("POST", "/copilotkit/agent/{agent}/suggest", Operation::CopilotKit(Verb::Suggest)),
    ("POST", "/copilotkit/agent/{agent}/connect", Operation::CopilotKit(Verb::Connect)),
    ("POST", "/copilotkit/agent/{agent}/stop/{id}", Operation::CopilotKit(Verb::Stop)),
    ("GET", "/copilotkit/threads", Operation::CopilotKit(Verb::List)),
    ("PATCH", "/copilotkit/threads/{id}", Operation::CopilotKit(Verb::Rename)),
    ("POST", "/copilotkit/threads/{id}/archive", Operation::CopilotKit(Verb::Archive)),
    ("DELETE", "/copilotkit/threads/{id}", Operation::CopilotKit(Verb::Delete)),
    ("GET", "/healthz", Operation::Health),
    ("GET", "/readyz", Operation::Ready),
    ("GET", "/openapi.json", Operation::OpenApi),
    ("GET", "/", Operation::Playground),
    ("POST", "/playground/render/markdown", Operation::Markdown),
    ("GET", "/playground/{file}", Operation::Playground),
];

/// The variable parts of a path, decoded.
#[derive(Default)]
pub struct Names {
    pub agent: Option<String>,
    pub thread: Option<String>,
    pub message: Option<String>,
    pub file: Option<String>,
    pub caller: Option<String>,
    pub approval: Option<String>,
    pub server: Option<String>,
}

pub struct Found {
    /// The method and the pattern.
    pub route: (&'static str, &'static str),
    pub operation: Operation,
    pub names: Names,
}

/// The routes that `config` has.
pub fn routes(config: &Config) -> impl Iterator<Item = (&'static str, &'static str, Operation)> {
    let has_operators = config.auth.is_none() || config.operator_permission().is_some();
    ROUTES.iter().copied().filter(move |(.., operation)| has_operators || !matches!(operation, Operation::Operator(_)))
}

/// Also says which contract's error body the path takes, even when the method is wrong.
pub fn find(method: &Method, path: &str, config: &Config) -> (Contract, Result<Found, Refusal>) {
    let (mut contract, mut allowed) = (Contract::V1, Vec::new());
    for (wanted, pattern, operation) in routes(config) {
        let below_base = operation == Operation::Run(Contract::Run);
        let Some(names) = matches(if below_base { &config.server.base_path } else { "" }, pattern, path) else {
            continue;
        };
        contract = if below_base { Contract::Run } else { Contract::V1 };
        if method == wanted || (method == Method::HEAD && operation.is_public()) {
            return (contract, Ok(Found { route: (wanted, pattern), operation, names }));
        }
        allowed.push(wanted);
    }
    let refusal = match HeaderValue::try_from(allowed.join(", ")) {
        Ok(methods) if !allowed.is_empty() => Cause::MethodNotAllowed
            .because(format!("this path takes {}", allowed.join(", ")))
            .with_header(header::ALLOW, methods),
        _ => Cause::NotFound.because("there is no such route; see /openapi.json"),
    };
    (contract, Err(refusal))
}

/// Doubled and trailing slashes make no difference.
fn matches(base: &str, pattern: &str, path: &str) -> Option<Names> {
    fn segments(path: &str) -> impl Iterator<Item = &str> {
        path.split('/').filter(|segment| !segment.is_empty())
    }
    let (mut names, mut given) = (Names::default(), segments(path));
    for wanted in segments(base).chain(segments(pattern)) {
        let segment = given.next()?;
        let name = match wanted {
            "{agent}" => &mut names.agent,
            "{id}" => &mut names.thread,
            "{messageId}" => &mut names.message,
            "{file}" => &mut names.file,
            "{upload}" if segment != "upload" => &mut names.file,
            "{approval}" => &mut names.approval,
            "{server}" => &mut names.server,
            "{caller}" => &mut names.caller,
            literal if literal == segment => continue,
            _ => return None,
        };
        *name = Some(percent_decode_str(segment).decode_utf8_lossy().into_owned());
    }
    given.next().is_none().then_some(names)
}
