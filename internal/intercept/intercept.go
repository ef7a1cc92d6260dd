// Package intercept traces a tree of processes and can change what they execute.
// It knows only ptrace: a Program says what to do at each point.
//
// A traced program can't gain privilege or be debugged. So a child can be stepped
// from its birth to its execve, and let go before the kernel looks at the new
// program's setuid bit. A traced task is in one of these states:
//
//	            fork, if its parent's Program asks
//	running ────────────────────────────────────────▶ stepped
//	 ▲   │                                             │ enters execve: Executing
//	 │   │ has executed: Executed                      ├─ Keep ──────▶ running
//	 │   ├─ LetGo ───▶ detached                        ├─ LetGo ─────▶ detached
//	 │   ├─ Kill ────▶ killed                          └─ a Redirect ─▶ mapping
//	 │   ├─ Restart ─▶ restarting ─ execve again ─▶ detached            │ mmap has returned
//	 └───┴─ Keep                          running or detached ◀─ redirected, at its new execve
//
// Start with Trace, and then read tracer.go.
package intercept

// Program is what a traced process runs. Its threads share it, and so do its
// children until they execute another.
type Program interface {
	// Steps says for how many stops a new child is stepped, at two for a system
	// call. threaded says that the parent has started a thread.
	Steps(threaded bool) int
	// Executing is called as a stepped process enters execve.
	Executing(Exec) Verdict
	// Executed is called when any process has become another program, before that
	// runs its first instruction.
	Executed(Exec) Verdict
	// Failing is called when the process is asked to fail, with proc.AskToFail.
	Failing()
	// MayExitAnyTime says that Config.Exit has to guard the first process, even while it is not armed.
	MayExitAnyTime() bool
}

// Unlimited is a number of steps.
const Unlimited = -1

// Exec is an execve.
type Exec struct {
	Path string // as it was passed; only a guess if Err is set
	Args []string
	Env  []string // only the entries of Config.Variables
	// Err says why the process can't be read: it is 32-bit or execute-only.
	Err error

	Threaded bool // the program that calls execve has started a thread

	task *task
	envp []uint64 // the addresses of all variables
}

// Action is what becomes of a process.
type Action int

// The actions.
const (
	Keep Action = iota
	LetGo
	Kill
	// Restart, after an execve, has the process execute the same program again,
	// untraced. It then gets the privileges that tracing has denied it.
	Restart
	// Step keeps it and steps it, up to its next execve.
	Step
)

// Verdict is a Program's answer.
type Verdict struct {
	Action Action
	// Next is the Program from here on, if it changes.
	Next Program
	// Redirect, on entering execve, is executed instead. Action applies after that.
	Redirect *Redirect
}

// Redirect is another execve.
type Redirect struct {
	Path string
	Args []string
	// Set has KEY=VALUE entries to put first in the environment. A Go program drops
	// any later entry with the same key.
	Set []string
	// Failed is called if the call can't be changed, and returns LetGo or Kill.
	Failed func(error) Action
}

// Config says how to trace.
type Config struct {
	// Root is the first process's Program. It also stands for the parent of a child
	// whose fork was not seen.
	Root Program
	// Variables are those that Programs need to see. An environment may have thousands.
	Variables []string
	// HoldAll makes the tracer stay until the last traced process has ended. If the
	// tracer is killed, so are they.
	HoldAll bool
	// HandOver returns the answer for a process that calls TakeOver. One of another build is not let go.
	HandOver func(asker Program, isRoot, isLetGo bool) string
	// Exit may be nil.
	Exit *ExitGuard
	// RootEnded is called once: as the first process exits and before its parent
	// hears of that, or when it is let go. status is -1 if it is not known.
	RootEnded func(status int)
}
