/// Quicker than the system's for many small allocations, and it gives freed memory back after a burst of streams.
/// It stands in for `malloc` too, so the same goes for SQLite's memory.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    agui_gateway::main()
}
