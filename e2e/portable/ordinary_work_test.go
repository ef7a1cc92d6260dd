package portable

import (
	"fmt"
	"os"
	"runtime"
	"testing"
	"unsafe"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

var underUmask177 = []string{"sh", "-c", `umask 177; exec "$@"`, "sh"}

func TestAPluginStartsUnderAnyUmask(t *testing.T) {
	t.Parallel()
	require.Empty(t, output(newBox(t), launch{Prefix: underUmask177, Policy: rule(), Script: `echo >"$TMPDIR/file"`}))
}

func TestCreateMakesAWritableDirectoryUnderAnyUmask(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.Setenv("PROJECT=" + b.Dir)
	require.Empty(t, output(b, launch{
		Prefix: underUmask177,
		Policy: rule(`create = ["out/a", "${PROJECT}/b", "$UNSET/c"]`, `withhold = ["PROJECT"]`),
		Script: `echo 1 >out/a/file; echo 2 >b/file`,
	}))
	require.Equal(t, "1\n2\n", b.Read("out/a/file")+b.Read("b/file"))
}

func TestDoctorForeseesALinkOutAndAnUnreadableFile(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	config, token := b.Write("dotfiles/config", ""), b.Write("token", "")
	b.Must("ln", "-s", config, b.Mkdir(b.Root+"/home/.cloud"))
	b.Setenv("CLOUD_TOKEN_FILE=" + token)
	doctor := func(read string) string {
		policy := b.Write(b.Root+"/policy.toml", "version = 1\n"+rule(`env = ["CLOUD_*"]`, "read = ["+read+"]"))
		return b.Run(harness.Shim(t), "doctor", "--policy", policy).Stdout
	}
	warned := doctor(`"~/.cloud"`)
	require.Contains(t, warned, "/.cloud/config is a link to "+config)
	require.Contains(t, warned, "CLOUD_TOKEN_FILE names "+token)
	require.NotContains(t, doctor(`"~/.cloud", "dotfiles", "$CLOUD_TOKEN_FILE"`), "does not let a plugin read")
}

func TestAPluginThatClosesItsTmpdirDoesNotStopLaterRuns(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"0", "777"} {
		b := newBox(t)
		run(b, launch{Policy: rule(), Script: `echo kept >"$TMPDIR/file"; chmod ` + mode + ` "$TMPDIR"`})
		require.Equal(t, "kept\n", output(b, launch{Policy: rule(), Script: `cat "$TMPDIR/file"`}), mode)
	}
}

func TestATmpdirOf70BytesIsEnoughWhereNothingElseIsWritable(t *testing.T) {
	t.Parallel()
	b := harness.NewAs(t, harness.Unprivileged(), 70)
	plugin := install(b, "hashicorp/x")
	policy := b.Write("inner.toml", "version = 1\n"+rule())
	var r harness.Result
	onOwnThread(t, func() error { return makeFilesOnlyIn(b.Tmp) }, func() {
		r = b.Run(b.Shim([]string{"--host", "fake", "--policy", policy}, harness.Fake(t), "host", plugin)...)
	})
	require.Zero(t, r.Status, r.Text())
	require.Regexp(t, " "+b.Tmp+"/[a-z2-7]{12} ", r.Stdout)
	requireCleanInTheEnd(b)
}

// shim takes such a kernel for version 5, if it reports 6 or more.
func TestAPolicyHoldsOnAKernelWithoutLandlocksFixes(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	secret, shim := b.Write("secret", ""), harness.Shim(t)
	var o outcome
	var doctor harness.Result
	onOwnThread(t, hideLandlockErrata, func() {
		o = run(b, launch{Policy: rule(goesOn), Script: "cat " + secret})
		doctor = b.Run(shim, "doctor", "--policy", b.Root+"/policy.toml")
	})
	require.Contains(t, o.Output, "Permission denied", o.Stderr)
	require.Contains(t, doctor.Stdout, fmt.Sprintf("this kernel has version %d,", min(landlockVersion(t), 5)))
}

// onOwnThread runs f on a thread that restrict has changed, and that ends with f. The
// processes that f starts inherit the change.
func onOwnThread(t *testing.T, restrict func() error, f func()) {
	harness.Shim(t) // built now, as the thread may be unable to
	harness.Fake(t)
	result := make(chan error, 1)
	go func() {
		defer close(result)
		runtime.LockOSThread()
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		if err := restrict(); err != nil {
			result <- err
			return
		}
		f()
	}()
	require.NoError(t, <-result)
}

// hideLandlockErrata makes the question for fixed errata fail, as it does on kernels that have none.
func hideLandlockErrata() error {
	const load, equals = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	const thirdArgument = 32
	filter := []unix.SockFilter{
		{Code: load}, {Code: equals, K: unix.SYS_LANDLOCK_CREATE_RULESET, Jf: 3},
		{Code: load, K: thirdArgument}, {Code: equals, K: unix.LANDLOCK_CREATE_RULESET_ERRATA, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EINVAL)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	return nil
}

// makeFilesOnlyIn keeps this thread from making directories, links and sockets outside dir.
func makeFilesOnlyIn(dir string) error {
	const rights = ll.AccessFSMakeDir | ll.AccessFSMakeSym | ll.AccessFSMakeSock
	ruleset, err := ll.LandlockCreateRuleset(&ll.RulesetAttr{HandledAccessFS: rights}, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(ruleset) }()
	allowed, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = allowed.Close() }()
	beneath := ll.PathBeneathAttr{ParentFd: int(allowed.Fd()), AllowedAccess: rights}
	if err := ll.LandlockAddPathBeneathRule(ruleset, &beneath, 0); err != nil {
		return err
	}
	return ll.LandlockRestrictSelf(ruleset, 0)
}
