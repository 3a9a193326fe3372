//! Tool rules, approvals, guards, quotas, usage and the audit trail.

mod approvals;
mod approvers;
mod audit;
mod billing;
mod budgets;
mod guards;
mod hiding;
mod quotas;
mod tiers;
mod tool_rules;
mod upstream_approvals;
mod usage;
