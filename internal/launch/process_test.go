package launch

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// The test binary is the keeper too.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != KeeperCommand {
		initReaps = func() bool { return true }
		harness.Main(m)
	}
	_ = KeeperMain(os.Args[2:], func(int, Usage) {})
}

func init() { runtime.LockOSThread() }

// shell is a plugin that runs a script.
type shell struct {
	*process

	stdin  io.Closer
	stdout *bufio.Reader
}

func pipe(t *testing.T) (read, write *os.File) {
	read, write, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = read.Close(), write.Close() })
	return read, write
}

// startProcess starts a child of this process if k is nil.
func startProcess(ready *Keeper, k *keeperDuties, path string, argv []string,
	attr *syscall.ProcAttr) (*process, error) {
	if k == nil {
		return startChild(path, argv, attr)
	}
	return startBelow(ready, *k, path, argv, attr)
}

func (s shell) abort() { (&Life{process: s.process}).abortProcess() }

func start(t *testing.T, k *keeperDuties, script string) shell { return startWith(t, nil, k, script) }

func startWith(t *testing.T, ready *Keeper, k *keeperDuties, script string) shell {
	itsStdin, stdin := pipe(t)
	stdout, itsStdout := pipe(t)
	attr := &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{itsStdin.Fd(), itsStdout.Fd(), 2}, Sys: &syscall.SysProcAttr{},
	}
	if k != nil {
		var st unix.Stat_t
		require.NoError(t, unix.Fstat(int(itsStdout.Fd()), &st))
		k.Pipes = []uint64{st.Ino}
	}
	p, err := startProcess(ready, k, "/bin/sh", []string{"sh", "-c", script}, attr)
	require.NoError(t, err)
	require.NoError(t, itsStdout.Close())
	return shell{p, stdin, bufio.NewReader(stdout)}
}

func (s shell) number(t *testing.T) (n int) {
	_, err := fmt.Fscanln(s.stdout, &n)
	require.NoError(t, err)
	return n
}

func testKeeper() *keeperDuties {
	return &keeperDuties{Host: os.Getpid(), Landlock: -1, Listener: -1, Watcher: -1}
}

func requireNoChild(t *testing.T) {
	_, err := unix.Wait4(-1, nil, unix.WNOHANG, nil)
	require.ErrorIs(t, err, unix.ECHILD)
}

func awaitKeeper(t *testing.T, p *process) {
	var status unix.WaitStatus
	_, err := unix.Wait4(p.Ancestor(), &status, 0, nil)
	require.NoError(t, err)
	require.Zero(t, status)
}

func TestAPluginIsSignalledAndItsEndIsKnown(t *testing.T) {
	for name, k := range map[string]*keeperDuties{"no keeper": nil, "a keeper": testKeeper(), "a reaper": testKeeper()} {
		t.Run(name, func(t *testing.T) {
			initReaps = func() bool { return name != "a reaper" }
			defer func() { initReaps = func() bool { return true } }()
			s := start(t, k, `trap "exit 7" USR1; echo $$; echo $PPID; while :; do sleep 0.01; done`)
			require.Equal(t, s.Pid, s.number(t))
			parent := s.number(t)
			require.Equal(t, name == "no keeper", parent == os.Getpid())
			require.Equal(t, name == "a keeper", parent == s.Ancestor())
			require.True(t, s.Signal(unix.SIGUSR1))
			<-s.Exited
			require.Equal(t, 7, s.Status.ExitStatus())
			require.Positive(t, s.Usage().PeakMemory)
			require.False(t, s.Signal(unix.SIGKILL))
			s.keeper.release(false)
			requireNoChild(t)
		})
	}
}

func TestAPreparedKeeperIsUsedOrDiscarded(t *testing.T) {
	unused, err := StartKeeper()
	require.NoError(t, err)
	unused.Discard()
	requireNoChild(t)
	ready, err := StartKeeper()
	require.NoError(t, err)
	s := startWith(t, ready, testKeeper(), "echo $PPID; exec cat")
	ready.Discard()
	require.Equal(t, ready.pid, s.number(t))
	require.True(t, s.Signal(unix.SIGCONT))
	startWith(t, ready, testKeeper(), "exec cat").abort() // a second attempt gets a new one
	s.abort()
	requireNoChild(t)
}

func TestAKeeperOutlastsTheSignalsOfItsProcessGroup(t *testing.T) {
	s := start(t, testKeeper(), "read line; exit 7")
	for _, sig := range []unix.Signal{
		unix.SIGINT, unix.SIGHUP, unix.SIGTERM, unix.SIGQUIT, unix.SIGUSR1, unix.SIGPIPE, unix.SIGTSTP,
	} {
		require.NoError(t, unix.Kill(s.Ancestor(), sig))
	}
	require.NoError(t, s.stdin.Close())
	<-s.Exited
	require.Equal(t, 7, s.Status.ExitStatus())
	s.keeper.release(false)
}

func TestAFailedStartGivesItsErrnoAndLeavesNoChild(t *testing.T) {
	for _, k := range []*keeperDuties{nil, testKeeper()} {
		for _, c := range []struct {
			path, dir string
			want      error
		}{
			{"/missing", "", unix.ENOENT}, {"/", "", unix.EACCES}, {"/bin/sh", "/dev/null", unix.ENOTDIR},
			{"/bin/\x00", "", unix.EINVAL},
		} {
			attr := &syscall.ProcAttr{Dir: c.dir, Sys: &syscall.SysProcAttr{}}
			_, err := startProcess(nil, k, c.path, []string{"plugin"}, attr)
			require.ErrorIs(t, err, c.want)
			requireNoChild(t)
		}
	}
}

func TestVariablesArriveAsTheyAreOrAreRefused(t *testing.T) {
	for _, k := range []*keeperDuties{nil, testKeeper()} {
		t.Setenv("ODD", "caf\xe9\n"+strings.Repeat("x", 100_000))
		s := start(t, k, `printf %s "$ODD"`)
		printed, err := io.ReadAll(s.stdout)
		require.NoError(t, err)
		require.Equal(t, os.Getenv("ODD"), string(printed))
		s.abort()
		attr := &syscall.ProcAttr{Env: []string{"A=1\x00B=2"}, Sys: &syscall.SysProcAttr{}}
		_, err = startProcess(nil, k, "/bin/true", nil, attr)
		require.ErrorIs(t, err, unix.EINVAL)
	}
}

func TestAKeeperHoldsNoneOfThePluginsPipes(t *testing.T) {
	inherited, itsInherited := pipe(t)
	_, err := unix.FcntlInt(itsInherited.Fd(), unix.F_SETFD, 0)
	require.NoError(t, err)
	s := start(t, testKeeper(), fmt.Sprintf("echo bye; echo bye >/proc/self/fd/%d", itsInherited.Fd()))
	require.NoError(t, itsInherited.Close())
	for _, output := range []io.Reader{s.stdout, inherited} {
		all, err := io.ReadAll(output)
		require.NoError(t, err)
		require.Equal(t, "bye\n", string(all))
	}
	s.abort()
}

func TestAPluginDiesWithItsKeeper(t *testing.T) {
	s := start(t, testKeeper(), "exec cat")
	require.NoError(t, unix.Kill(s.Ancestor(), unix.SIGKILL))
	<-s.Exited
	require.Equal(t, unix.SIGKILL, s.Status.Signal())
	_, err := s.stdout.ReadByte()
	require.ErrorIs(t, err, io.EOF)
	s.keeper.release(false)
}
