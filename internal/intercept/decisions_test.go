package intercept

import (
	"os"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

func TestARedirectionReadsBackWhereverPagesEnd(t *testing.T) {
	to := &Redirect{Path: "/shim", Args: []string{"shim", "", "caf\xe9"}, Set: []string{"WANTED=new"}}
	size := os.Getpagesize()
	data, err := unix.Mmap(-1, 0, 2*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	defer func() { _ = unix.Munmap(data) }()
	at := uint64(uintptr(unsafe.Pointer(&data[0])))
	copy(data, "OTHER=1\x00WANTED=old\x00")
	kept := []uint64{at, at + 8}
	for offset := size - 120; offset <= size; offset++ {
		encoded, args := to.encode(at+uint64(offset), kept)
		elsewhere, _ := to.encode(0, kept)
		require.Len(t, encoded, len(elsewhere))
		copy(data[offset:], encoded)
		e, m := Exec{}, proc.MemoryOf(os.Getpid())
		e.readLists(m, m.Pointers(args[1]), m.Pointers(args[2]), []string{"WANTED"})
		require.Equal(t, to.Path, m.Text(args[0]))
		require.Equal(t, to.Args, e.Args)
		require.Equal(t, []string{"WANTED=new", "WANTED=old"}, e.Env)
		require.NoError(t, m.Err)
	}
}

func TestOnlyASteppedVforkChildsStopIsHeld(t *testing.T) {
	for _, other := range []*task{{shared: true}, {steps: Unlimited}} {
		require.Equal(t, unix.SIGTSTP, other.holdStop(unix.SIGTSTP))
	}
	child := &task{shared: true, steps: Unlimited}
	require.Equal(t, unix.SIGINT, child.holdStop(unix.SIGINT))
	require.Zero(t, child.holdStop(unix.SIGTSTP))
	require.Equal(t, unix.SIGTSTP, child.heldStop)
	require.Equal(t, unix.SIGCONT, child.holdStop(unix.SIGCONT))
	require.Zero(t, child.heldStop)
}

func TestAPathIsSeenAsItsProcessSeesIt(t *testing.T) {
	e, dir := Exec{task: &task{tid: os.Getpid()}}, proc.Dir(os.Getpid())
	for path, want := range map[string]string{
		"/bin/sh": "/root/bin/sh", "plugin": "/cwd/plugin", "/proc/self/exe": "/exe", "/dev/fd/3": "/fd/3",
	} {
		require.Equal(t, want, strings.TrimPrefix(e.View(path), dir))
	}
}

func TestEachRefusalIsExplained(t *testing.T) {
	var err error
	harness.Refusing(t, []uint32{unix.SYS_WAITID}, func() { err = Supported() })
	require.ErrorContains(t, err, "waitid")

	var refusal Refusal
	require.NoError(t, refusal.Explain())
	require.NoError(t, Trace(os.Getpid(), Config{}, func(r Refusal) { refusal = r })) // no process may trace itself
	require.ErrorContains(t, refusal.Explain(), "ptrace is refused")
}

func TestTakeOverWithoutAWatcherReturnsNothing(t *testing.T) {
	require.Empty(t, TakeOver())
}

func TestShimsInterruptAndTheUsersFirstCountAsOne(t *testing.T) {
	for sent, delivered := range map[string]string{
		"s": "s", "ss": "s", "us": "u", "su": "s", "suu": "su", "usu": "uu", "uu": "uu", "ssus": "s",
	} {
		var tally interruptTally
		var got string
		for _, from := range sent { // shim or the user
			if tally.admit(from == 's') {
				got += string(from)
			}
		}
		require.Equal(t, delivered, got, sent)
	}
}
