package keep

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/launch/keeper"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/sock"
)

// The test binary is the keeper too.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != keeper.Command {
		os.Exit(m.Run())
	}
	if err := Main(os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// scene is a keeper with a host and a private directory.
type scene struct {
	keeper  *exec.Cmd
	stdin   io.Closer // of the keeper's children
	stdout  io.Reader // likewise
	endHost func()
	dir     string
	address string
}

// begin runs a script, whose process then becomes the keeper. The script has the
// test's pipe as descriptor 5, since a shell gives background commands no stdin.
func begin(t *testing.T, why string, holdName bool, script string) scene {
	host := exec.Command("sleep", "1000")
	require.NoError(t, host.Start())
	s := scene{address: sock.AbstractName(), endHost: func() { _, _ = host.Process.Kill(), host.Wait() }}
	t.Cleanup(s.endHost)
	private, err := shortdir.Make(shortdir.Request{TmpDir: "/tmp"}, t.Name()+s.address)
	require.NoError(t, err)
	s.dir = private.Lock.Path
	t.Cleanup(func() { _ = os.RemoveAll(s.dir) })
	listener, err := sock.Listen(s.address, unix.SOCK_NONBLOCK)
	require.NoError(t, err)
	stdout, itsStdout, err := os.Pipe()
	require.NoError(t, err)
	var st unix.Stat_t
	require.NoError(t, unix.Fstat(int(stdout.Fd()), &st))

	plan := keeper.Duties{
		Host: host.Process.Pid, Pipes: []uint64{st.Ino}, Listener: 3, HoldName: holdName,
		Dir: shortdir.Lock{Path: s.dir, FD: 4},
	}.Plan(os.Args[0])
	args := map[string][]string{keeper.ToldToStay: plan.Stay, keeper.WrapperKilled: plan.Abandoned}[why]
	s.keeper = exec.Command("sh", append([]string{
		"-c", "exec 5<&0\n" + script + "\necho ready; exec \"$0\" \"$@\" >/dev/null", plan.Program,
	}, args[1:]...)...)
	s.keeper.Stdout, s.keeper.Stderr = itsStdout, os.Stderr
	s.keeper.ExtraFiles = []*os.File{
		os.NewFile(uintptr(listener), "listener"), os.NewFile(uintptr(private.Lock.FD), "lock"),
	}
	s.stdin, err = s.keeper.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, s.keeper.Start())
	for _, f := range append(s.keeper.ExtraFiles, itsStdout) {
		require.NoError(t, f.Close())
	}
	s.stdout = stdout
	_, err = bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return s
}

const daemon = "cat <&5 >/dev/null 3>&- 4>&- &"

func TestTheDirectoryGoesWithTheLastChild(t *testing.T) {
	s := begin(t, keeper.ToldToStay, false, daemon)
	require.DirExists(t, s.dir)
	require.NoError(t, s.stdin.Close())
	require.NoError(t, s.keeper.Wait())
	require.NoDirExists(t, s.dir)
}

func TestADaemonThatOutlivesTheHostKeepsTheDirectory(t *testing.T) {
	s := begin(t, keeper.ToldToStay, false, daemon)
	s.endHost()
	require.NoError(t, s.keeper.Wait())
	require.FileExists(t, s.dir+"/.in-use")
}

func TestAKilledWrappersKeeperKillsWhatWritesToItsPipes(t *testing.T) {
	s := begin(t, keeper.WrapperKilled, false, "cat <&5 3>&- 4>&- &")
	_, err := io.ReadAll(s.stdout)
	require.NoError(t, err)
	require.NoError(t, s.keeper.Wait())
	require.NoDirExists(t, s.dir)
}

func TestANameIsHeldUntilTheHostEnds(t *testing.T) {
	s := begin(t, keeper.ToldToStay, true, "")
	harness.Eventually(t, "the directory stays", func() bool { return unix.Access(s.dir, unix.F_OK) != nil })
	_, err := sock.Listen(s.address, 0)
	require.ErrorIs(t, err, unix.EADDRINUSE)
	client, err := sock.New(0)
	require.NoError(t, err)
	require.ErrorIs(t, sock.Connect(client, s.address), unix.ECONNREFUSED)
	s.endHost()
	require.NoError(t, s.keeper.Wait())
}

func TestOnlyDescriptorsThatExistArePassedOn(t *testing.T) {
	require.Equal(t, []int{7}, keeper.Duties{Dir: shortdir.Lock{FD: 7}}.Plan("shim").Files)
}

func TestMainRefusesOtherArguments(t *testing.T) {
	require.ErrorContains(t, Main(nil), "for shim's own use")
	require.Error(t, Main([]string{keeper.ToldToStay, "{"}))
}
