package differential

import "testing"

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
			needs: "ps bash", want: "ok\n", drafted: `plugin\]\]\nmatch = \S+\nconnect = \[\]\n$`, stops: never,
			script: `ps ax >/dev/null; cat /proc/self/environ /proc/$$/maps /proc/1/stat >/dev/null
				bash -c 'ulimit -n unlimited' 2>/dev/null; echo ok`,
		},
		"no terminal": {
			script: `setsid -w cat /dev/tty; true`, want: "cat: /dev/tty: No such device or address\n", stops: never,
		},
	})
}
