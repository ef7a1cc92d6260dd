package child

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// shell is a plugin that runs a script.
type shell struct {
	*Process

	stdout *bufio.Reader
}

func pipe(t *testing.T) (read, write *os.File) {
	read, write, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = read.Close(), write.Close() })
	return read, write
}

// start runs script where the refused system calls are missing.
func start(t *testing.T, k *Keeper, script string, refused ...uint32) shell {
	itsStdin, _ := pipe(t) // open until the test ends
	stdout, itsStdout := pipe(t)
	attr := &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{itsStdin.Fd(), itsStdout.Fd(), 2}, Sys: &syscall.SysProcAttr{},
	}
	s := shell{stdout: bufio.NewReader(stdout)}
	var err error
	harness.Refusing(t, refused, func() { s.Process, err = Start("/bin/sh", []string{"sh", "-c", script}, attr, k) })
	require.NoError(t, err)
	require.NoError(t, itsStdout.Close())
	return s
}

func (s shell) number(t *testing.T) (n int) {
	_, err := fmt.Fscanln(s.stdout, &n)
	require.NoError(t, err)
	return n
}

// testKeeper exits with 1 if it is told to stay, and with 2 if it is abandoned.
func testKeeper() *Keeper {
	return &Keeper{
		Program: "/bin/sh", Stay: []string{"sh", "-c", "exit 1"}, Abandoned: []string{"sh", "-c", "exit 2"}, Landlock: -1,
	}
}

func keeperStatus(t *testing.T, p *Process) int {
	var status unix.WaitStatus
	_, err := unix.Wait4(p.Ancestor(), &status, 0, nil)
	require.NoError(t, err)
	return status.ExitStatus()
}

func TestAPluginIsSignalledAndItsEndIsKnown(t *testing.T) {
	withReaper := testKeeper()
	withReaper.NeedsReaper = true
	for name, c := range map[string]struct {
		keeper  *Keeper
		refused []uint32
	}{
		"no keeper":   {},
		"a keeper":    {keeper: testKeeper()},
		"a reaper":    {keeper: withReaper},
		"no signalfd": {testKeeper(), []uint32{unix.SYS_SIGNALFD4}},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, c.keeper, `trap "exit 7" USR1; echo $$; echo $PPID; while :; do sleep 0.01; done`, c.refused...)
			require.Equal(t, s.Pid, s.number(t))
			require.Equal(t, c.keeper == nil, s.number(t) == os.Getpid(), "whose child it is")
			require.True(t, s.Signal(unix.SIGUSR1))
			<-s.Exited
			require.Equal(t, 7, s.Status.ExitStatus())
			require.Positive(t, s.Usage().PeakMemory)
			require.False(t, s.Signal(unix.SIGKILL))
			s.Release(false)
			require.ErrorIs(t, unix.Kill(s.Ancestor(), 0), unix.ESRCH)
		})
	}
}

func TestAFailedStartGivesItsErrnoAndLeavesNoChild(t *testing.T) {
	for _, k := range []*Keeper{nil, testKeeper()} {
		for _, c := range []struct {
			path, dir string
			want      error
		}{
			{"/missing", "", unix.ENOENT}, {"/", "", unix.EACCES}, {"/bin/sh", "/dev/null", unix.ENOTDIR},
			{"/bin/\x00", "", unix.EINVAL},
		} {
			_, err := Start(c.path, []string{"plugin"}, &syscall.ProcAttr{Dir: c.dir, Sys: &syscall.SysProcAttr{}}, k)
			require.ErrorIs(t, err, c.want)
			_, err = unix.Wait4(-1, nil, unix.WNOHANG, nil)
			require.ErrorIs(t, err, unix.ECHILD)
		}
	}
}

func TestAKeeperRefusesToSwapDescriptors(t *testing.T) {
	_, err := Start("/bin/true", nil, &syscall.ProcAttr{Files: []uintptr{0, 2, 1}, Sys: &syscall.SysProcAttr{}},
		testKeeper())
	require.EqualError(t, err, "descriptor 2 can't be set without losing another")
}

func TestAKeeperHoldsNoneOfThePluginsPipes(t *testing.T) {
	for _, refused := range [][]uint32{nil, {unix.SYS_CLOSE_RANGE}} {
		s := start(t, testKeeper(), "echo bye", refused...)
		all, err := io.ReadAll(s.stdout)
		require.NoError(t, err)
		require.Equal(t, "bye\n", string(all))
		s.Abort()
	}
}

func TestAKeeperStaysForADaemonOrWhenItIsTold(t *testing.T) {
	for script, stay := range map[string]bool{"exec 3<&0; cat <&3 &": false, "true": true} {
		s := start(t, testKeeper(), script)
		<-s.Exited
		s.Release(stay)
		require.Equal(t, 1, keeperStatus(t, s.Process), script)
	}
}

func TestAnAbandonedKeeperKillsThePlugin(t *testing.T) {
	s := start(t, testKeeper(), "exec cat")
	require.NoError(t, s.keeper.control.Close())
	require.Equal(t, 2, keeperStatus(t, s.Process))
	_, err := s.stdout.ReadByte()
	require.ErrorIs(t, err, io.EOF)
}

func TestAPluginDiesWithItsKeeper(t *testing.T) {
	s := start(t, testKeeper(), "exec cat")
	require.NoError(t, unix.Kill(s.Ancestor(), unix.SIGKILL))
	<-s.Exited
	require.Equal(t, unix.SIGKILL, s.Status.Signal())
	_, err := s.stdout.ReadByte()
	require.ErrorIs(t, err, io.EOF)
	s.Release(false)
}
