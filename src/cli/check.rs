//! `check`. A configuration with mistakes has been refused before it gets here.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::HeaderMap;
use tokio::time::timeout;

use crate::auth::Principal;
use crate::config::{Agent, Config};
use crate::memory::Reservation;
use crate::tools::mcp::Sessions;
use crate::tools::{McpTool, Toolbox};
use crate::upstream::Endpoint;

const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

pub async fn report(config: &Config, probe: bool) -> anyhow::Result<()> {
    let agents: Vec<String> =
        config.agents.iter().map(|agent| format!("{} ({})", agent.id, agent.upstream.kind)).collect();
    println!("The configuration is valid. Agents: {}", agents.join(", "));
    for agent in &config.agents {
        for note in agent.tools.rules.notes() {
            println!("note    {}: {note}", agent.id);
        }
    }
    if !probe {
        return Ok(());
    }
    let addresses =
        config.agents.iter().flat_map(|agent| agent.upstream.endpoints().iter().map(move |endpoint| (agent, endpoint)));
    let mut findings = join_all(addresses.map(|(agent, endpoint)| probe_upstream(agent, endpoint))).await;
    if let Some(providers) = config.providers() {
        findings.extend(providers.probe().await);
    }
    findings.extend(config.guards.probe().await);
    findings.extend(config.hooks.probe().await);
    let sessions = Arc::new(Sessions::new(None));
    for found in join_all(config.agents.iter().map(|agent| probe_tools(agent, &sessions))).await {
        findings.extend(found);
    }
    sessions.close().await;
    for (subject, finding) in &findings {
        match finding {
            Ok(news) => println!("ok      {subject}: {news}"),
            Err(advice) => println!("FAILED  {subject}: {advice}"),
        }
    }
    let failures = findings.iter().filter(|(_, finding)| finding.is_err()).count();
    anyhow::ensure!(failures == 0, "{failures} of {} probes failed", findings.len());
    Ok(())
}

async fn probe_upstream(agent: &Agent, endpoint: &Arc<Endpoint>) -> (String, Result<String, String>) {
    let upstream = &agent.upstream;
    let probe = async {
        let headers = agent.upstream_headers(&Principal::anonymous(), &HeaderMap::new());
        upstream.adapter.probe(&upstream.link(endpoint, &headers).map_err(|error| error.advice())?).await
    };
    let silent = |_| Err(format!("no answer in {} s; check `url`", PROBE_TIMEOUT.as_secs()));
    (format!("{} at {}", agent.id, endpoint.address()), timeout(PROBE_TIMEOUT, probe).await.unwrap_or_else(silent))
}

/// A finding for each of the agent's MCP servers, with a line for each tool.
async fn probe_tools(agent: &Agent, sessions: &Arc<Sessions>) -> Vec<(String, Result<String, String>)> {
    let user = agent.tools.user(&Principal::anonymous(), &HeaderMap::new(), sessions, &Reservation::default());
    let Some(user) = user else { return Vec::new() };
    let toolbox = Toolbox::gather(&agent.tools, &user, &agent.declared_tool_names()).await;
    let mut findings = Vec::new();
    for server in &agent.tools.servers {
        let tools = toolbox.mcp().iter().filter(|tool| tool.server.name == server.name);
        let lines: Vec<String> = tools.map(|tool| tool_line(agent, tool)).collect();
        let finding = match toolbox.failures.iter().find(|(name, _)| *name == server.name) {
            Some(_) if let Some(oauth) = server.oauth() => oauth.probe().await,
            Some((_, cause)) => Err(cause.escape_debug().to_string()),
            None => Ok(format!("{} tools{}", lines.len(), lines.concat())),
        };
        findings.push((format!("{} with mcp.{}", agent.id, server.name), finding));
    }
    if !agent.tools.servers.is_empty() && toolbox.failures.is_empty() {
        note_idle_rules(agent, &toolbox);
    }
    findings
}

/// A misspelt name leaves its tool under no rule. It is only a note, since the name may be that of a page's tool.
fn note_idle_rules(agent: &Agent, toolbox: &Toolbox) {
    let mut names = agent.declared_tool_names();
    names.extend(agent.tools.built_in_names());
    names.extend(toolbox.mcp().iter().flat_map(|tool| &tool.rule_names).map(String::as_str));
    for (rule, pattern) in agent.tools.rules.matching_none_of(&names) {
        let pattern = pattern.escape_debug();
        println!("note    {}: {pattern} in rule {rule} matches no tool of the agent's MCP servers", agent.id);
    }
}

fn tool_line(agent: &Agent, tool: &McpTool) -> String {
    let rules = &agent.tools.rules;
    let mut line = format!("\n          {}: {}", tool.name, rules.describe(&tool.rule_names, tool.default_action()));
    if rules.hidden.contains(&tool.name) {
        line +=
            if line.contains(": ask") || line.contains("else ask") { "; hidden, so ask denies" } else { "; hidden" };
    }
    if !tool.listed.is_for_model {
        line += "; only for its app";
    }
    line
}
