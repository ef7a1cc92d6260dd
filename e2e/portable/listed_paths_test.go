package portable

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The supervisor makes the calls on a listed path that was not there at the launch.

const quiet = `ignore = ["*"]`

func TestADirectoryThatIsMadeLaterWorksAsBare(t *testing.T) {
	t.Parallel()
	const script = `umask 027; mkdir out; cd out; mkdir -p a/b; echo 1 >a/b/file; echo 2 >>a/b/file; cp a/b/file copy
		ln copy hard; ln -s copy soft; mv a/b/file a/moved; truncate -s 2 copy; mkfifo pipe; cat soft a/moved
		echo 3 >"$TMPDIR/own"; mv "$TMPDIR/own" own; mv own "$TMPDIR"; cat "$TMPDIR/own"
		(set -C; echo >copy); rmdir a; mkdir a; cat absent; stat -c '%A %h %n' * a/*
		cd ..; rm -r out; test -e out || echo gone`
	b := newBox(t)
	bare := output(b, launch{Script: script})
	require.Regexp(t, "(?s)^1\n1\n2\n3\n.*-rw-r----- 2 hard\n.*gone\n$", bare)
	require.Equal(t, outcome{Started: true, Output: bare},
		run(b, launch{Script: script, Policy: rule(`write = ["out"]`)}))
}

func TestATokenThatKeepsBeingRotatedIsAlwaysRead(t *testing.T) {
	t.Parallel()
	const script = `"$0" try reread v/token 30 & while kill -STOP $! && kill -CONT $!; do sleep 0.2; done 2>/dev/null`
	for name, rotate := range map[string]string{
		"by rename": `echo $v >v/next; mv v/next v/token`,
		"by a link to its directory": `mkdir v/$v; echo $v >v/$v/token; ln -s $v v/next; mv -T v/next v/now
			[ -L v/token ] || ln -s now/token v/token`,
		"by a link": `mkdir v/..20$v; echo $v >v/..20$v/token; ln -s ..20$v/token v/next; mv v/next v/token`,
	} {
		b := newBox(t)
		b.Must("sh", "-ec", "mkdir v; v=0; "+rotate)
		rotator := b.Start("sh", "-ec", "while :; do v=$((v+1)); "+rotate+"; done")
		o := run(b, launch{Script: script, Policy: rule(fmt.Sprintf("read = [%q]", b.Path("v/token")))})
		require.NoError(t, rotator.Process.Kill())
		assert.Equal(t, outcome{Started: true, Output: "<nil>\n"}, o, name)
	}
}

func TestTheSupervisorHandsOverNothingUnlisted(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	secret := b.Write("file2", "secret")
	b.Write("closed/key", "secret")
	b.Mkdir("old")
	script := `pause; mkdir new; cat late/given; echo
		try swap-name file1 file2; try swap-link new/a "$PWD/file2"; try plant-link new/b "$PWD/file2" planted
		try plant-link "$TMPDIR/c" "$PWD/file2" planted; rm -f planted
		ln -s ../closed new/dir; ln -s ../closed old/cache; ln -s "$PWD/file2" "$TMPDIR/link"
		exec 2>/dev/null` + "\n"
	for _, route := range []string{
		"cat new/../file2", "cat new/dir/key", "cat old/cache/key", `cat "$PWD/old/cache/key"`,
		"ls new/../..", "ln file2 new/hard",
		"mv file2 new/", "mv closed new/", "echo >new/dir/made", "echo >made", "ln -s file2 planted", "mkfifo planted",
		"echo >file1", "rm file1", "mv file1 new/", "ln file1 new/read", "echo >>late/given", "mkdir late/dir",
		"cat late/out", "cat late/closed", "rm socket", "mv new/a.file socket", `mv "$TMPDIR" new/tmp`,
		"cat /proc/$(sed -n 's/^TracerPid:.//p' /proc/self/status)/environ", "try confined /bin/cat late/given | grep text",
	} {
		script += fmt.Sprintf("(%s) >/dev/null && echo 'OPEN: %.30s'\n", route, strings.ReplaceAll(route, "'", ""))
	}
	mockSocket(b, b.Path("socket"))
	const change = `mkdir late; printf text >late/given; : >file1; ln -s ../file2 late/out
		: >late/closed; chmod 0 late/closed`
	o := meanwhile(b, change,
		launch{Script: script, Policy: rule(quiet, fmt.Sprintf(`read = ["file1", "late", "/proc", %q]`, b.Path("old/cache")),
			`create = ["old"]`)}, "new", "planted", "socket")
	require.Equal(t, "text\n"+strings.Repeat("<nil>\n", 4), o.Output, o.Stderr)
	require.Equal(t, "secret", b.Read(secret))
}

func TestTheSupervisorHelpsNoThreadRoundItsOwnLandlockRules(t *testing.T) {
	t.Parallel()
	const script = `pause; try confined-thread late
		try confined /bin/sh -c 'for i in $(seq 30); do (read x <late && echo OPEN); done' 2>/dev/null; cat late`
	o := meanwhile(newBox(t), "echo text >late", launch{Policy: rule(quiet, `read = ["late"]`), Script: script})
	require.Equal(t, "open late: permission denied\ntext\n", o.Output, o.Stderr)
}

func TestALatePathIsADenialForAProgramWithLandlockRulesOfItsOwn(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.Write("old/a", "text")
	o := meanwhile(b, "mkdir late; echo text | tee late/b >old/c", launch{
		Policy: rule(`read = ["old", "late"]`), Script: "pause; try confined /bin/cat old/a old/c late/b 2>/dev/null",
	})
	assert.Contains(t, o.Stderr, b.Path("late")+" appeared or was replaced")
	assert.NotContains(t, o.Stderr, b.Path("old"), "its own rules have refused that")
}

func TestALinkThatAnotherRuleLetsAPluginMakeIsNotFollowedInMidRun(t *testing.T) {
	t.Parallel()
	for other, want := range map[string]string{"shared": "denied\n", "elsewhere": "secret\n"} {
		b := newBox(t)
		b.Write("closed", "secret\n")
		b.Mkdir("shared")
		policy := fmt.Sprintf("[[plugin]]\nmatch = 'acme/*'\nwrite = [%q]\n", other) +
			rule(quiet, fmt.Sprintf("read = [%q]", b.Path("shared/token")))
		o := meanwhile(b, "ln -s ../closed shared/token",
			launch{Policy: policy, Script: "pause; cat shared/token 2>/dev/null || echo denied"})
		assert.Equal(t, want, o.Output, o.Stderr)
	}
}

func TestAPluginOpensItsOwnTerminalsAndNoOther(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer func() { _ = master.Close() }()
	require.NoError(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	users := fmt.Sprint("/dev/pts/", number)
	require.NoError(t, os.Chown(users, b.UID, -1))

	o, denials := runReported(b, launch{
		Policy: watching("list"), Script: "try terminal; exec 3<>/dev/ptmx 2>/dev/null; echo >" + users + " || echo closed",
	})
	require.Equal(t, "<nil>\nclosed\n", o.Output)
	require.Equal(t, []string{"write " + users + " 1"}, denials)
}

func TestWhatNoRuleCanAllowIsADenialToo(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	other := b.Start("cat").Process.Pid
	cases := map[string]string{fmt.Sprintf("cat /proc/%d/environ", other): "/proc/*/environ"}
	if landlockVersion(t) >= 6 {
		cases[fmt.Sprint("kill -0 ", other)] = "kill"
		cases[fmt.Sprint("try signal ", other)] = "kill"
	}
	for script, entry := range cases {
		line := fmt.Sprintf("ignore = [%q]", entry)
		assert.Contains(t, run(b, launch{Policy: rule(), Script: script}).Stderr,
			"only confine = false allows that; if it can do without, add "+line)
		assert.Empty(t, run(b, launch{Policy: rule(line), Script: script}).Stderr)
	}
}
