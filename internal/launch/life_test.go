package launch_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// fakes stands for all three parts, and writes down what they are told.
type fakes struct {
	startErr, approveErr, waitErr, announceErr error // what those methods return
	onWait                                     func()

	mu     sync.Mutex
	calls  []string
	output string
	usage  []launch.Usage
	ownDir string
	pid    int
}

var errEarly = errors.New("the observer's explanation")

func (f *fakes) note(call string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Contains(f.calls, call) {
		f.calls = append(f.calls, call)
	}
}

func (f *fakes) Start(c launch.Command, fork launch.Fork) (tmpfs string, err error) {
	f.note("start")
	f.ownDir = c.OwnDir
	f.pid, err = fork(c.Path, c.Args, c.Attr, -1)
	return "", cmp.Or(err, f.startErr)
}

func (f *fakes) Approve(_ *launch.Handshake, socket string) (launch.Carry, error) {
	f.note(fmt.Sprint("approve its own socket: ", filepath.Dir(socket) == f.ownDir))
	return nil, f.approveErr
}

func (f *fakes) RecordOutput(chunk []byte, _ bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.output += string(chunk)
}

func (f *fakes) Record(figures launch.Usage) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.usage = append(f.usage, figures)
}

func (f *fakes) Exited(status syscall.WaitStatus, ending launch.Ending) error {
	f.note(fmt.Sprint("exited ", finding.ExitStatus(status), " ", []string{"ordinary", "early", "crashed"}[ending]))
	if ending == launch.Early {
		return errEarly
	}
	return nil
}

func (f *fakes) Wait() error {
	f.note("wait")
	if f.onWait != nil {
		f.onWait()
	}
	return f.waitErr
}

func (f *fakes) Started(_ *launch.Spec, pid int) {
	f.note(fmt.Sprint("started by the sandbox: ", pid == f.pid))
}

func (f *fakes) Announced(launch.Handshake) error { f.note("announced"); return f.announceErr }
func (f *fakes) Asked()                           { f.note("asked") }
func (f *fakes) Answered([]byte) bool             { f.note("answered"); return false }
func (f *fakes) Notify(err error)                 { f.note("notify " + err.Error()) }
func (f *fakes) Warn(err error)                   { f.note("warn " + err.Error()) }
func (f *fakes) Hold(name string, _ int)          { f.note("hold " + name[:1]) }

func (f *fakes) failed() bool {
	return slices.ContainsFunc(f.usage, func(u launch.Usage) bool { return u.Failed })
}

// launch starts a shell script as a plugin. Its stdout is a file, so that nothing has to read it.
func (f *fakes) launch(t *testing.T, script string) (*harness.Box, *launch.Life, error) {
	b := harness.New(t, 150)
	stdout, err := os.Create(b.Path("stdout"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = stdout.Close() })
	cmd := &exec.Cmd{Path: "/bin/sh", Args: []string{"sh", "-c", script, harness.Fake(t)}, Env: b.Env, Stdout: stdout}
	spec := launch.NewSpec(cmd, options.Options{}, launch.Host{})
	spec.Sandbox, spec.Observer, spec.Reporter, spec.Logger = f, f, f, hclog.NewNullLogger()
	plugin, err := launch.Start(spec)
	return b, plugin, err
}

// use waits for the plugin's handshake, and has it echo some bytes.
func use(b *harness.Box) {
	harness.Eventually(b.T, "no handshake", func() bool { return strings.Contains(b.Read("stdout"), "\n") })
	b.Must(harness.Fake(b.T), "dial", "unix", strings.Split(b.Read("stdout"), "|")[3])
}

var (
	untilItRuns   = []string{"hold /", "start", "started by the sandbox: true", "hold @"}
	untilItIsUsed = append(slices.Clip(untilItRuns), "announced", "approve its own socket: true", "asked", "answered")
)

func TestThePartsSeeAWholeLife(t *testing.T) {
	f := &fakes{}
	b, plugin, err := f.launch(t, `echo noise; exec "$0" -once`)
	require.NoError(t, err)
	use(b)
	status, err := plugin.Wait()
	require.NoError(t, err)
	require.Zero(t, status)
	// The plugin may have exited by the time that the relay reads its answer.
	require.ElementsMatch(t, slices.Concat(untilItIsUsed, []string{"wait", "exited 0 ordinary"}), f.calls)
	require.Regexp(t, fmt.Sprintf(`^noise\n%d [^|]*\n$`, plugin.Pid()), f.output)
	require.False(t, f.failed())
	require.Positive(t, f.usage[0].Start)
	require.EqualValues(t, 200, f.usage[len(f.usage)-1].RelayedBytes)
	b.RequireCleanTmp()
}

func TestOnlyADeathThatNobodyAskedForIsACrash(t *testing.T) {
	stopped := errors.New("stopped")
	stop := func(hostGone bool) func(*launch.Life) { return func(p *launch.Life) { p.Stop(hostGone) } }
	kill := func(p *launch.Life) { _ = syscall.Kill(p.Pid(), syscall.SIGKILL) }
	for name, c := range map[string]struct {
		end     func(*launch.Life)
		waitErr error
		status  int
		last    []string
	}{
		"Stop":        {stop(false), nil, 143, []string{"wait", "exited 143 ordinary"}},
		"HostGone":    {stop(true), nil, 143, []string{"wait", "exited 143 ordinary"}},
		"a stranger":  {kill, nil, 137, []string{"wait", "exited 137 crashed"}},
		"the sandbox": {kill, stopped, 125, []string{"wait", "notify stopped", "exited 137 ordinary"}},
	} {
		f := &fakes{waitErr: c.waitErr}
		b, plugin, err := f.launch(t, `exec "$0"`)
		require.NoError(t, err)
		use(b)
		c.end(plugin)
		status, err := plugin.Wait()
		require.ErrorIs(t, err, c.waitErr, name)
		require.Equal(t, c.status, status, name)
		require.Equal(t, slices.Concat(untilItIsUsed, c.last), f.calls, name)
		require.Equal(t, c.status != 143, f.failed(), name)
		b.RequireCleanTmp()
	}
}

func TestAnEarlyEndIsExplainedByTheObserver(t *testing.T) {
	f := &fakes{}
	b, plugin, err := f.launch(t, "echo no licence >&2; exit 3")
	require.NoError(t, err)
	status, err := plugin.Wait()
	require.ErrorIs(t, err, errEarly)
	require.Equal(t, 3, status)
	require.Equal(t, slices.Concat(untilItRuns, []string{"wait", "exited 3 early"}), f.calls)
	require.Equal(t, "no licence\n", f.output)
	require.True(t, f.failed())
	b.RequireCleanTmp()
}

func TestARefusedHandshakeNeverReachesTheHost(t *testing.T) {
	refused := errors.New("refused")
	for _, args := range []string{"", "-tcp"} {
		for _, f := range []*fakes{{approveErr: refused}, {announceErr: refused}} {
			b, plugin, err := f.launch(t, `exec "$0" `+args)
			require.NoError(t, err)
			status, err := plugin.Wait()
			require.ErrorIs(t, err, refused)
			require.Equal(t, 125, status)
			require.Empty(t, b.Read("stdout"))
			b.RequireCleanTmp()
		}
	}
}

func TestAHandshakeAfterThePluginHasFailedNeverReachesTheHost(t *testing.T) {
	gate := filepath.Join(t.TempDir(), "gate")
	require.NoError(t, syscall.Mkfifo(gate, 0o600))
	f := &fakes{approveErr: errors.New("refused")}
	f.onWait = func() {
		assert.NoError(t, os.WriteFile(gate, nil, 0))
		assert.Eventually(t, func() bool {
			f.mu.Lock()
			defer f.mu.Unlock()
			return strings.Contains(f.output, "after")
		}, time.Minute, time.Millisecond)
	}
	b, plugin, err := f.launch(t, `{ cat `+gate+`; echo '1|5|unix|/not/its/own|grpc|'; sleep 0.1; echo after; } & exit 3`)
	require.NoError(t, err)
	_, err = plugin.Wait()
	require.Empty(t, b.Read("stdout"))
	require.ErrorIs(t, err, errEarly)
}

func TestASandboxThatFailsLeavesNothingBehind(t *testing.T) {
	f := &fakes{startErr: errors.New("no namespaces")}
	b, _, err := f.launch(t, "exec sleep 1000")
	require.ErrorIs(t, err, f.startErr)
	require.Equal(t, []string{"hold /", "start"}, f.calls)
	require.False(t, harness.Alive(f.pid))
	b.RequireCleanTmp()
}

func TestAPluginWithASandboxIsNeverExecutedInPlace(t *testing.T) {
	spec := launch.NewSpec(&exec.Cmd{Path: "/bin/false"}, options.Options{KeepOrphans: true}, launch.Host{})
	spec.Sandbox = &fakes{}
	_, err := launch.Start(spec)
	require.ErrorIs(t, err, finding.ErrNotIsolated)
}
