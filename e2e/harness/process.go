package harness

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// Fake returns the program in e2e/fixtures/fake.
func Fake(t testing.TB) string { return Build(t, "fake", "e2e/fixtures/fake") }

// Process is a command that runs in the background until the test ends.
type Process struct {
	*exec.Cmd
	Input  io.WriteCloser
	Output *os.File
	Errors Buffer
	t      testing.TB
	lines  *bufio.Reader
	wait   func() int
}

// Buffer collects output that is read while it is written.
type Buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// Start runs a command in the background.
func (b *Box) Start(argv ...string) *Process {
	b.T.Helper()
	output, theirs, err := os.Pipe()
	require.NoError(b.T, err)
	p := &Process{Cmd: b.Command(argv...), Output: output, t: b.T, lines: bufio.NewReader(output)}
	p.Input, err = p.StdinPipe()
	require.NoError(b.T, err)
	p.Stdout, p.Stderr = theirs, &p.Errors
	require.NoError(b.T, p.Start())
	require.NoError(b.T, theirs.Close())
	p.wait = sync.OnceValue(func() int {
		_ = p.Wait()
		return finding.ExitStatus(p.ProcessState.Sys().(syscall.WaitStatus))
	})
	b.T.Cleanup(func() { _ = p.Process.Kill(); _ = output.Close(); p.wait() })
	return p
}

// Line returns the next line of stdout.
func (p *Process) Line() string {
	p.t.Helper()
	line, err := p.lines.ReadString('\n')
	require.NoError(p.t, err, "%s%s", line, &p.Errors)
	return strings.TrimSuffix(line, "\n")
}

// Status waits for the process to end.
func (p *Process) Status() int { return p.wait() }

// Plugin is what the fake plugin says of itself.
type Plugin struct {
	Address string // in the handshake
	Pid     int
	Tmp     string
	Socket  string // its own
}

// Plugin reads the fake plugin's two lines.
func (p *Process) Plugin() (plugin Plugin) {
	p.t.Helper()
	line := p.Line()
	fields := strings.Split(line, "|")
	require.GreaterOrEqual(p.t, len(fields), 4, line)
	plugin.Address = fields[3]
	_, err := fmt.Sscan(p.Line(), &plugin.Pid, &plugin.Tmp, &plugin.Socket)
	require.NoError(p.t, err)
	return plugin
}

// Wrap starts the fake plugin under `shim wrap FLAGS`.
func (b *Box) Wrap(flags []string, args ...string) (*Process, Plugin) {
	b.T.Helper()
	p := b.Start(append(append(append([]string{Shim(b.T), "wrap"}, flags...), Fake(b.T)), args...)...)
	return p, p.Plugin()
}

// Proc returns a field of /proc/PID/status, or "" if the process is gone.
func Proc(pid int, field string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut("\n"+string(status), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// ProcInt is Proc for a field that starts with a number.
func ProcInt(pid int, field string) int {
	number, _, _ := strings.Cut(Proc(pid, field), " ")
	n, _ := strconv.Atoi(number)
	return n
}

// SchedStat sums, over a process's threads, its CPU time and how often it was run.
func SchedStat(pid int) (cpu time.Duration, runs int) {
	tasks, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, task := range tasks {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/schedstat", pid, task.Name()))
		if fields := strings.Fields(string(stat)); len(fields) == 3 {
			ns, _ := strconv.Atoi(fields[0])
			n, _ := strconv.Atoi(fields[2])
			cpu, runs = cpu+time.Duration(ns), runs+n
		}
	}
	return cpu, runs
}

// Watcher returns the process that traces pid, or 0.
func Watcher(pid int) int { return ProcInt(ProcInt(pid, "TracerPid"), "Tgid") }

// KillAuditsWatcher kills the watcher of an audited command, and returns once the command can't exit unseen.
func KillAuditsWatcher(t testing.TB, pid int) {
	watcher := Watcher(pid)
	require.Positive(t, watcher)
	require.NoError(t, syscall.Kill(watcher, syscall.SIGKILL))
	Eventually(t, "the standby does not trace every thread", func() bool {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		for _, thread := range threads {
			tid, _ := strconv.Atoi(thread.Name())
			if tracer := Watcher(tid); tracer == 0 || tracer == watcher {
				return false
			}
			// The standby may not have stopped the thread yet. This signal does, and has no other effect.
			_ = syscall.Tgkill(pid, tid, syscall.SIGURG)
		}
		return true
	})
}

// Alive reports whether a process exists and is no zombie.
func Alive(pid int) bool {
	state := Proc(pid, "State")
	return state != "" && state[0] != 'Z' && state[0] != 'X'
}

// Survivors lists the live processes that descend from the box's commands,
// which all have its HOME.
func (b *Box) Survivors() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			env, _ := os.ReadFile("/proc/" + entry.Name() + "/environ")
			if bytes.Contains(env, []byte("HOME="+b.Root+"/home\x00")) && Alive(pid) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// RequireNoSurvivors waits until all the box's processes have ended.
func (b *Box) RequireNoSurvivors() {
	b.T.Helper()
	Eventually(b.T, "processes survive", func() bool { return len(b.Survivors()) == 0 })
}
