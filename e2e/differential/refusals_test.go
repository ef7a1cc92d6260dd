package differential

import (
	"fmt"
	"testing"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/confine"
)

// Each of these was once refused in silence, or had a draft that gave too much.
func TestRefusedFilesAndProbes(t *testing.T) {
	const python = "/usr/bin/python3"
	judge(t, map[string]row{
		"root sets the mode, owner and times of another user's file": {
			rootOnly: true, asRoot: `mkdir out; touch out/a; chown -R 40002:40002 out`,
			script: `echo >>out/a; chmod 2750 out/a; touch -d 2001-01-01 out/a; cp -p out/a out/b; chown 40003 out/a`,
			after:  `stat -c '%a %u %y' out/a out/b | cut -d- -f1`, want: "750 40003 2001\n2750 40002 2001\n",
		},
		"a hard link": {
			files: map[string]string{"in/a": "a"}, script: `mkdir -p out; ln in/a out/a 2>/dev/null; stat -c %h in/a`,
			want: "2\n",
		},
		"a hard link to a descriptor's file": {
			files: map[string]string{"in/a": "a"}, want: "2\n",
			script: `mkdir -p out; ln -L /proc/self/fd/3 out/a 3<in/a 2>/dev/null; stat -c %h in/a`,
		},
		"a hard link to a link's target": {
			files: map[string]string{"in/a": "a"}, setup: `mkdir links; ln -s ../in/a links/a`, want: "2\n",
			script: `mkdir -p out; ln -L links/a out/a 2>/dev/null; stat -c %h in/a`,
		},
		"a Python package without __init__.py": {
			needs: python, want: "prod\n", files: map[string]string{
				"lib/main.py":       "try:\n  from conf.stage import name\nexcept ImportError:\n  name = 'dev'\nprint(name)",
				"lib/conf/stage.py": "name = 'prod'",
			},
			script: python + ` lib/main.py`, rule: `read = ["lib/main.py"]`,
		},
		"a Python package that holds only data": {
			needs: python, want: "prod\n", files: map[string]string{
				"lib/main.py":    "try:\n  import conf; print('prod')\nexcept ImportError:\n  print('dev')",
				"lib/conf/stage": "",
			},
			script: python + ` lib/main.py`, rule: `read = ["lib/main.py"]`,
		},
		"a Python script that lists its directory before any import": {
			needs: python, want: "2\n", files: map[string]string{
				"lib/main.py":    "import os, sys; print(sum(len(files) for _, _, files in os.walk(sys.path[0])))",
				"lib/stage.json": "",
			},
			script: python + ` lib/main.py`, rule: `read = ["lib/main.py"]`,
		},
		"Python looks for modules in the working directory": {
			needs: python, files: map[string]string{"conf/stage": ""}, script: python + ` -c 'import conf; print("prod")'; ls`,
			want: "prod\nconf\n", drafted: emptyRule, stops: never,
		},
		"pip lists /etc": {
			needs: python, want: "True\n", drafted: `match = \S+\nconnect = \[\]\n$`, stops: never,
			script: python + ` -Ic 'import os; print("passwd" in os.listdir("/etc"))'`,
		},
		"a pseudo-terminal": {
			needs: python + " script", want: "True\na\r\nb\r\n", drafted: `match = \S+\nconnect = \[\]\n$`, stops: never,
			script: python + ` -Ic 'import os; print(os.isatty(os.open(os.ttyname(os.openpty()[1]), os.O_RDWR)))'
				script -qc 'echo a; echo b >/dev/tty' /dev/null`,
		},
		"a terminal becomes the controlling one when it is opened": {
			needs: python, want: "True\n", stops: never,
			script: `setsid -w ` + python + ` -Ic 'import os
name = os.ttyname(os.openpty()[1])
print(os.tcgetpgrp(os.open(name, os.O_RDWR)) == os.getpid())'`,
		},
		"what programs read of processes, and what fails bare too": {
			needs: "ps bash", want: "ok\n", drafted: emptyRule, stops: never,
			script: `ps ax >/dev/null; cat /proc/self/environ /proc/$$/maps /proc/1/stat >/dev/null
				bash -c 'ulimit -n unlimited' 2>/dev/null; echo ok`,
		},
		"no terminal": {
			script: `setsid -w cat /dev/tty; true`, want: "cat: /dev/tty: No such device or address\n", stops: never,
		},
	})
}

// Each script goes on after its failure.
func TestWhatADraftLeavesOut(t *testing.T) {
	judge(t, map[string]row{
		"perl looks up a password": {
			needs: "perl", rootOnly: true, leftOut: "/etc/shadow", etc: map[string]string{"shadow": "root:made-up:1::::::\n"},
			script: `perl -e 'print((getpwuid 0)[1])'`, want: "made-up",
		},
		"another process's environment": {
			before: startOther, leftOut: "/proc/*/environ", chosen: otherRule,
			script: `grep -c ^HOME= -z /proc/$OTHER/environ; true`, want: "1\n",
		},
	})
}

func TestWhatOnlyRootMayDo(t *testing.T) {
	const attribute = `cd "$TMPDIR"; : >a; /usr/bin/python3 -Ic 'import os; os.setxattr("a", "%s", b"1")' 2>&1; true`
	judge(t, map[string]row{
		"an attribute that only root may set": {
			needs: "/usr/bin/python3", rootOnly: true, script: fmt.Sprintf(attribute, "trusted.a"), leftOut: "setxattr",
		},
		"an attribute that anyone may set": {
			needs: "/usr/bin/python3", script: fmt.Sprintf(attribute, "user.a"), drafted: emptyRule, stops: never,
		},
		"a hard limit is lowered": {
			script: `ulimit -Sn 100; ulimit -Hn 200; ulimit -Sn 150; ulimit -n`, want: "150\n", drafted: emptyRule, stops: never,
		},
	})
}

// The signal 0 is refused as any other is, and does nothing.
func TestSignals(t *testing.T) {
	if version, _ := confine.Version(); version < 6 {
		harness.Skip(t, "Landlock %s refuses no signal", fmt.Sprint(version))
	}
	const toThread = `/usr/bin/python3 -Ic 'import ctypes, sys; pid = int(sys.argv[1])
print(ctypes.CDLL(None).tgkill(pid, pid, 0))' `
	judge(t, map[string]row{
		"to another process": {
			before: startOther, chosen: otherRule, script: `kill -0 $OTHER; echo $?`, want: "0\n", leftOut: "kill",
		},
		"to one thread of another process": {
			needs: "/usr/bin/python3", before: startOther, chosen: otherRule,
			script: toThread + "$OTHER", want: "0\n", leftOut: "kill",
		},
		"to the group that it shares with its host": {script: `kill -0 0; echo $?`, want: "0\n", leftOut: "kill"},
		"to its own processes and their parent": {
			needs: "/usr/bin/python3 ps", drafted: emptyRule, stops: never, want: "0\n0\n124\n",
			script: toThread + `$$; kill -0 $(ps -o ppid= -p $PPID); echo $?; timeout 0.1 sh -c 'sleep 9 & wait'; echo $?`,
		},
	})
}

const (
	emptyRule = `plugin\]\]\nmatch = \S+\nconnect = \[\]\n$`
	otherRule = `env = ["OTHER"]`
)

// startOther starts a process outside the plugin, whose id is in $OTHER.
func startOther(b *harness.Box, _ step) { b.Setenv(fmt.Sprint("OTHER=", b.Start("cat").Process.Pid)) }
