package intercept

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// The test binary is the tracer and the tracee too. A tracer waits for any child,
// so it can't be the test's own process.
func TestMain(m *testing.M) {
	switch os.Getenv("ROLE") {
	case "tracer":
		trace()
	case "host":
		host()
	case "target":
		target()
	default:
		os.Exit(m.Run())
	}
}

func init() { runtime.LockOSThread() } // only the first thread is seized

// host waits to be traced, and then starts its arguments as shell commands.
func host() {
	_, _ = os.Stdin.Read(make([]byte, 1))
	for _, script := range os.Args[1:] {
		cmd := exec.Command("/bin/sh", "-c", script)
		cmd.Stdout, cmd.Env = os.Stdout, append(os.Environ(), "MARK=old", "ROLE=target", "KEPT=host")
		if err := cmd.Run(); err != nil {
			fmt.Println(err)
		}
	}
	os.Exit(3)
}

// target is what a launch is redirected to.
func target() {
	marks := strings.Count(strings.Join(os.Environ(), " "), "MARK=")
	fmt.Printf("%s, now %s %d %s\n", os.Args[0], os.Getenv("MARK"), marks, os.Getenv("KEPT"))
	os.Exit(0)
}

// byComment acts on the comment that ends a shell command.
type byComment struct{}

func (byComment) Steps(bool) int { return Unlimited }

func (byComment) Executed(Exec) Verdict { return Verdict{Action: Keep} }

func (byComment) Executing(e Exec) Verdict {
	switch _, comment, _ := strings.Cut(e.Args[len(e.Args)-1], "#"); comment {
	case "redirect":
		saw := fmt.Sprintf("%s saw %s", filepath.Base(e.Path), e.Env)
		to := &Redirect{Path: os.Args[0], Args: []string{saw}, Set: []string{"MARK=new"}}
		return Verdict{Action: LetGo, Redirect: to}
	case "keep":
		return Verdict{Action: Keep}
	case "kill":
		return Verdict{Action: Kill}
	}
	return Verdict{Action: LetGo}
}

func trace() {
	read, write, _ := os.Pipe()
	pid, err := syscall.ForkExec(os.Args[0], os.Args,
		&syscall.ProcAttr{Env: []string{"ROLE=host", "PATH=/usr/bin:/bin"}, Files: []uintptr{read.Fd(), 1, 2}})
	if err == nil {
		cfg := Config{
			Root: byComment{}, Variables: []string{"MARK"}, RootEnded: func(status int) { fmt.Println("ended with", status) },
		}
		err = Trace(pid, cfg, func(Refusal) { _ = write.Close() })
	}
	if err != nil {
		fmt.Println(err)
	}
}

func traced(t *testing.T, scripts ...string) string {
	require.NoError(t, Supported())
	cmd := exec.Command(os.Args[0], scripts...)
	cmd.Env = []string{"ROLE=tracer"}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func TestEachVerdictIsCarriedOut(t *testing.T) {
	const isTraced = "grep -c 'TracerPid:.[1-9]' /proc/$$/status; true "
	// The second redirection finds the first one's memory.
	require.Equal(t, "0\n1\nsignal: killed\n"+strings.Repeat("sh saw [MARK=old], now new 1 host\n", 2)+"ended with 3\n",
		traced(t, isTraced, isTraced+"#keep", "echo ran #kill", "#redirect", "#redirect"))
}

func TestASteppedChildKeepsItsAffinityAndSignalMask(t *testing.T) {
	const script = "exec grep -E '^(Cpus_allowed|SigBlk|SigIgn):' /proc/self/status"
	bare, err := exec.Command("/bin/sh", "-c", script).Output()
	require.NoError(t, err)
	require.Equal(t, strings.Repeat(string(bare), 3)+"ended with 3\n", traced(t, script, script, script))
}

func (byComment) Failing() {}

func (byComment) MayExitAnyTime() bool { return false }
