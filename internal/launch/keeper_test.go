package launch

import (
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// scene is a plugin whose keeper has a host, a listener and a private directory.
type scene struct {
	shell

	endHost      func()
	dir, address string
}

func begin(t *testing.T, holdName bool, script string) scene {
	host := exec.Command("sleep", "1000")
	require.NoError(t, host.Start())
	s := scene{address: sock.AbstractName(), endHost: func() { _, _ = host.Process.Kill(), host.Wait() }}
	t.Cleanup(s.endHost)
	private, err := shortdir.Make(shortdir.Request{TmpDir: "/tmp"}, t.Name()+s.address)
	require.NoError(t, err)
	s.dir = private.Lock.Path
	t.Cleanup(func() { _ = os.RemoveAll(s.dir) })
	k := testKeeper()
	k.Host, k.HoldName, k.Dir = host.Process.Pid, holdName, &private.Lock
	k.Listener, err = sock.Listen(s.address, unix.SOCK_NONBLOCK)
	require.NoError(t, err)
	defer sock.Close(k.Listener, k.Dir.FD)
	s.shell = start(t, k, script)
	return s
}

// daemon lasts until the plugin's stdin ends. A shell gives background commands no stdin.
const daemon = "exec 3<&0; cat <&3 >/dev/null &"

func TestTheDirectoryGoesWithTheLastChild(t *testing.T) {
	s := begin(t, false, daemon)
	<-s.Exited
	s.keeper.release(false)
	require.DirExists(t, s.dir)
	require.NoError(t, s.stdin.Close())
	awaitKeeper(t, s.process)
	require.NoDirExists(t, s.dir)
}

func TestADaemonThatOutlivesTheHostKeepsTheDirectory(t *testing.T) {
	s := begin(t, false, daemon)
	<-s.Exited
	s.keeper.release(false)
	s.endHost()
	awaitKeeper(t, s.process)
	require.FileExists(t, s.dir+"/.in-use")
}

func TestAKilledWrappersKeeperKillsThePluginAndWhatWritesToItsPipes(t *testing.T) {
	s := begin(t, false, "exec 3<&0; cat <&3 & echo 1; exec cat >/dev/null")
	s.number(t)
	require.NoError(t, s.keeper.control.Close())
	ended := proc.Background(func() { _, _ = io.ReadAll(s.stdout) })
	require.True(t, proc.Within(time.Minute, ended), "a process still has the plugin's stdout")
	awaitKeeper(t, s.process)
	require.NoDirExists(t, s.dir)
}

func TestANameIsHeldUntilTheHostEnds(t *testing.T) {
	s := begin(t, true, "")
	<-s.Exited
	s.keeper.release(true)
	harness.Eventually(t, "the directory stays", func() bool { return unix.Access(s.dir, unix.F_OK) != nil })
	_, err := sock.Listen(s.address, 0)
	require.ErrorIs(t, err, unix.EADDRINUSE)
	client, err := sock.New(0)
	require.NoError(t, err)
	require.ErrorIs(t, sock.Connect(client, s.address), unix.ECONNREFUSED)
	s.endHost()
	awaitKeeper(t, s.process)
}

// On a busy machine a killed process takes a while to go. Here it can't be collected until its tracer has seen it.
func TestAKeeperDoesNotStayForAProcessThatIsDying(t *testing.T) {
	s := begin(t, false, "sleep 1000 >/dev/null & echo $!")
	orphan := s.number(t)
	<-s.Exited
	require.NoError(t, unix.PtraceSeize(orphan))
	require.NoError(t, unix.Kill(orphan, unix.SIGKILL))
	time.AfterFunc(10*exitTime, func() { collect(orphan) })
	s.keeper.release(false)
	require.ErrorIs(t, unix.Kill(s.Ancestor(), 0), unix.ESRCH)
}
