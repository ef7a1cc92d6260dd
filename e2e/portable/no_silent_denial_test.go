package portable

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
)

// watching returns a policy whose denials have this value, with one rule for hashicorp/x.
func watching(denials string, lines ...string) string {
	return fmt.Sprintf("denials = %q\n", denials) + rule(lines...)
}

// runReported also returns the report's denials as "KIND WHAT COUNT", with paths from the box's root.
func runReported(b *harness.Box, l launch) (o outcome, denials []string) {
	b.T.Helper()
	l.Flags = append(l.Flags, "--report-file", b.Root+"/report.json")
	o = run(b, l)
	var report struct {
		Plugins []struct {
			Denials []struct {
				Kind, What string
				Count      int
			}
		}
	}
	require.NoError(b.T, json.Unmarshal([]byte(b.Read(b.Root+"/report.json")), &report), o.Stderr)
	require.Len(b.T, report.Plugins, 1)
	for _, d := range report.Plugins[0].Denials {
		denials = append(denials, fmt.Sprint(d.Kind, " ", strings.TrimPrefix(d.What, b.Dir+"/"), " ", d.Count))
	}
	return o, denials
}

func TestEachDeniedCallIsListedByThePathThatWasDenied(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	for _, name := range []string{
		"in/read", "in/changed", "in/removed", "in/moved", "in/target", "in/ignored", "given/file",
	} {
		b.Write(name, "text")
	}
	b.Script("in/program", "true")
	b.Mkdir("listed")
	require.NoError(t, os.Symlink("../in/target", b.Path("given/link")))
	b.Setenv("STAGE=made-up-secret")

	o, denials := runReported(b, launch{
		Policy: watching("list", `read = ["given"]`, `write = ["missing"]`, `ignore = ["*/ignored"]`),
		Script: `cat in/read in/read given/link in/ignored; ls listed; in/program
			echo $STAGE >>in/changed; echo >in/made; rm -f in/removed
			mkdir in/dir missing; ln -s x in/soft; echo >"$TMPDIR/own"; mv "$TMPDIR/own" in/arrived
			ln "$TMPDIR/own" in/hard; mv in/moved "$TMPDIR"; try bind in/socket`,
	})
	require.Zero(t, o.Status, o.Stderr)
	var kinds []string
	for _, d := range denials { // BusyBox tries some things twice
		kinds = append(kinds, d[:strings.LastIndex(d, " ")])
	}
	assert.Equal(t, []string{
		"variable STAGE", "read in/read", "read in/target", "read listed", "read in/program", "write in/changed",
		"write in/made", "write in/removed",
		"write in/dir", "write in/soft", "write in/arrived", "write in/hard", "write in/moved",
		"write in/socket",
	}, kinds)
	assert.Contains(t, denials, "read in/read 2")
	for _, line := range []string{
		`env = ["STAGE"]`, `read = ["in/read"]`, `create = ["in"]`, `create = ["in/dir"]`,
		"through a link, as " + b.Path("given/link"),
	} {
		assert.Contains(t, o.Stderr, line)
	}
	assert.NotContains(t, o.Stderr, "made-up-secret")
}

func TestAPathThroughProcIsNoHarmlessProbe(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	secret := b.Write("secret", "made-up")
	o := run(b, launch{Policy: rule(`denials = "list"`), Script: "cat /proc/self/cwd/secret /proc/self/environ"})
	require.Contains(t, o.Stderr, "reading "+secret)
	require.NotContains(t, o.Stderr, "reading /proc")
}

func TestWhatFailsBareTooIsNoDenial(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	require.NoError(t, os.Chmod(b.Write("closed", "text"), 0))
	require.NoError(t, os.Chmod(b.Script("given/plain", "true"), 0o644))
	b.Mkdir("given/dir")
	o := run(b, launch{
		Policy: watching("stop", `read = ["given"]`),
		Script: `cat closed absent; given/plain; given/dir; mkdir given /usr/made; rm -f absent; echo >"$TMPDIR/own"; ` +
			`mv "$TMPDIR/own" /bin/; true </dev/tty; echo >/dev/stderr`,
	})
	require.Zero(t, o.Status, o.Stderr)
	require.Empty(t, o.Stderr)
}

func TestAStoppedPluginNeverActsOnItsDenial(t *testing.T) {
	t.Parallel()
	for script, cause := range map[string]string{
		"true <secret || echo >out/acted":            `reading \S+/secret; .*read = \["secret"\]`,
		"(sh -c 'cat secret'; echo >out/acted)&wait": `reading \S+/secret`,
		"echo ${STAGE:-default} >out/acted":          `the variable STAGE; .*env = \["STAGE"\]`,
	} {
		b := newBox(t)
		b.Write("secret", "text")
		b.Mkdir("out")
		if strings.Contains(script, "STAGE") {
			b.Setenv("STAGE=live")
		}
		o := run(b, launch{Policy: watching("stop", `write = ["out"]`), Script: script})
		assert.Equal(t, 1, o.Status, script)
		assert.Regexp(t, "hashicorp/x was stopped, as its policy denied "+cause, o.Stderr, script)
		requireCleanInTheEnd(b)
		assert.NoFileExists(t, b.Path("out/acted"), script)
	}
}

// meanwhile runs change, outside the policy, when the plugin's script calls `pause`. write is for its rule.
func meanwhile(b *harness.Box, change string, l launch, write ...string) outcome {
	b.Must("mkfifo", b.Mkdir("pipes")+"/there", "pipes/back")
	b.Start("sh", "-c", "read _ <pipes/there; "+change+"; echo >pipes/back")
	l.Script = "pause() { echo >pipes/there; read _ <pipes/back; }\n" + l.Script
	l.Policy += denial.PolicyLine("write", append(write, "pipes")...)
	return run(b, l)
}

func TestAListedPathCanBeReadAfterItWasReplaced(t *testing.T) {
	t.Parallel()
	const volume = "mkdir volume/..2026_$v; echo $v >volume/..2026_$v/token; ln -sfn ..2026_$v volume/..data"
	for name, c := range map[string]struct{ before, change, given, file string }{
		"by rename": {
			"echo 1 >volume/token", "echo 2 >volume/new; mv volume/new volume/token", "volume/token", "volume/token",
		},
		"by Kubernetes": {
			"v=1; " + volume + "; ln -s ..data/token volume/token", "v=2; " + volume, "volume/token", "volume/token",
		},
		"its directory": {
			"mkdir volume/d; echo 1 >volume/d/token", "mv volume/d volume/old; mkdir volume/d; echo 2 >volume/d/token",
			"volume/d", "volume/d/token",
		},
	} {
		b := newBox(t)
		b.Must("sh", "-c", "mkdir volume; "+c.before)
		assert.Equal(t, outcome{Started: true, Output: "1\n2\n"}, meanwhile(b, c.change, launch{
			Policy: rule(fmt.Sprintf("read = [%q]", b.Path(c.given))), Script: "cat " + c.file + "; pause; cat " + c.file,
		}), name)
	}
}

func TestWatchingChangesNoResult(t *testing.T) {
	t.Parallel()
	const script = `cd "$TMPDIR"; echo text >a; echo text >b
		trap 'echo caught' USR1; kill -USR1 $$
		sh -c 'kill -TERM $$' 2>/dev/null; echo "status $?"
		sh -c 'trap "echo trapped" TRAP; kill -TRAP $$'
		grep -E '^Sig(Blk|Ign)' /proc/self/status

		mkfifo pipe; cat pipe & reader=$!
		kill -STOP $reader; until grep -qi '^State:.t' /proc/$reader/status; do :; done
		echo "written to the stopped reader" >pipe & writer=$!
		echo "before SIGCONT"; kill -CONT $reader; wait $writer $reader; rm pipe

		# Children end, and send SIGCHLD, while the shell opens files.
		i=0; while [ $i -lt 100 ]; do
			i=$((i+1)); true & true &
			set -- [ab]; read line <a; [ "$* $line" = "a b text" ] || echo "wrong: $* $line"
		done; wait; rm a b`
	b := newBox(t)
	bare := output(b, launch{Script: script})
	require.Regexp(t, `(?s)^caught\n.*status 143\ntrapped\n.*before SIGCONT\nwritten to the stopped reader\n$`, bare)
	require.Equal(t, outcome{Started: true, Output: bare}, run(b, launch{Script: script, Policy: watching("stop")}))
}

func TestADaemonOfAWatchedPluginOutlivesTheRun(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.Write("secret", "text")
	b.Must("mkfifo", b.Mkdir("out")+"/go")
	output(b, launch{
		Policy: watching("list", `write = ["out"]`),
		Script: `setsid sh -c 'echo >out/ready; read _ <out/go; cat secret 2>out/result; echo done >>out/result' \
			</dev/null >/dev/null 2>&1 &
			until [ -e out/ready ]; do :; done`,
	})
	b.Must("sh", "-c", "echo >out/go")
	b.RequireNoSurvivors()
	require.Regexp(t, "Permission denied\ndone\n$", b.Read("out/result"))
}

func TestAPluginEndsWithItsSupervisor(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	o := meanwhile(b, `kill -9 $(cat pipes/tracer); read _ <pipes/there`, launch{
		Policy: watching("list"),
		Script: `sed -n 's/^TracerPid:.//p' /proc/self/status >pipes/tracer; pause; echo >pipes/acted`,
	})
	require.Equal(t, 1, o.Status)
	require.Contains(t, o.Stderr, "the shim process that watches it died with status 137")
	require.NoFileExists(t, b.Path("pipes/acted"))
}

// TEST_DENIED_CALLS=1000000 makes this the full trial, which takes minutes.
func TestManyDeniedCallsGiveAListThatSaysItWasCut(t *testing.T) {
	t.Parallel()
	calls, _ := strconv.Atoi(os.Getenv("TEST_DENIED_CALLS"))
	calls = max(calls, 300)
	b := newBox(t)
	o, denials := runReported(b, launch{
		Policy: watching("list"),
		Script: fmt.Sprintf(`i=0; while [ $i -lt %d ]; do i=$((i+1)); true >file$i; done 2>/dev/null
			sed -n 's/^VmHWM:\(.*\)kB/\1/p' /proc/$(sed -n 's/^TracerPid:.//p' /proc/self/status)/status`, calls),
	})
	require.Len(t, denials, 100)
	require.Contains(t, o.Stderr, fmt.Sprintf("the list was cut here, and %d more", calls-100))
	require.Contains(t, b.Read(b.Root+"/report.json"), `"denials_cut": true`)
	peakKB, err := strconv.Atoi(strings.TrimSpace(o.Output))
	require.NoError(t, err)
	t.Logf("the supervisor's peak was %d kB", peakKB)
	require.Less(t, peakKB, 40_000)
}

// A second line with the same key would not be TOML.
func TestAHintSaysWhenTheRuleHasItsKeyAlready(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.Write("given", "")
	b.Write("closed", "")
	const extend = "by extending the list that read has there"
	assert.Contains(t, run(b, launch{Policy: rule(`read = ["given"]`), Script: "cat closed"}).Stderr, extend)
	assert.Regexp(t, `add read = \["closed"\] to the rule at \S+:2\n`,
		run(b, launch{Policy: rule(`create = ["out"]`), Script: "cat closed"}).Stderr)
}
