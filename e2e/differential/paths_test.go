package differential

import (
	"testing"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// A rule names a path, and not the file that was there at the launch.
func TestPathsThatAreMadeOrReplaced(t *testing.T) {
	const volume = `mkdir -p volume/..20$v; echo $v >volume/..20$v/token
		ln -s ..20$v volume/next; mv -T volume/next volume/..data`
	const hosts = `resource "local_file" "hosts" {
  filename = "${path.module}/hosts.ini"
  content  = "[web]"
}`
	judge(t, map[string]row{
		"local-exec builds what a provider reads": {
			providers: "local random", config: `resource "random_pet" "build" {
  provisioner "local-exec" { command = "mkdir -p dist/js && echo site >dist/index.html && echo app >dist/js/app.js" }
}
data "local_file" "built" {
  for_each   = toset(["index.html", "js/app.js"])
  filename   = "dist/${each.key}"
  depends_on = [random_pet.build]
}
output "built" { value = [for file in data.local_file.built : trimspace(file.content)] }`,
			want: `built=\["site","app"\]\n`, drafted: `read = \["dist"\]`, rule: `read = ["dist"]`, stops: never,
		},
		"local_file beside the configuration, at the top of a checkout": {
			needs: "git", setup: "git init -q", providers: "local", config: hosts,
			commands: []string{"apply -auto-approve", "apply -auto-approve -replace=local_file.hosts"},
			after:    "cat hosts.ini", want: `\[web\]`, drafted: `(?m)^write = \["hosts.ini"\]$`, stops: 1,
		},
		"a directory is made, listed and made again": {
			meanwhile: `rm -rf dist; mkdir -p dist/js; echo a >dist/js/app.js`,
			script:    pause + `; ls dist; ` + pause + `; cd dist && cat js/app.js`, want: "js\na\n",
			drafted: `read = \["dist"\]`, rule: `read = ["dist"]`, stops: never,
		},
		"a token is rotated by rename": {
			files: map[string]string{"../home/token": "old\n"}, meanwhile: `echo new >~/next; mv ~/next ~/token`,
			script: `cat ~/token; ` + pause + `; cat ~/token`, want: "old\nnew\n", drafted: `read = \["~/token"\]`, stops: 1,
		},
		"Kubernetes rotates a token": {
			setup:     `cd ..; v=1; ` + volume + `; ln -s ..data/token volume/token`,
			meanwhile: `cd ..; v=2; ` + volume + `; rm -r volume/..201`,
			script:    `cat ../volume/token; ` + pause + `; cat ../volume/token`, want: "1\n2\n",
			rule: `read = ["$ROOT/volume/token"]`, stops: never,
		},
		"the system's files are replaced": {
			meanwhile: `cd /etc; for f in hosts passwd group ld.so.cache nsswitch.conf; do cp -p $f new; mv new $f; done
				cp hosts new; echo 192.0.2.7 later.test >>new; mv new hosts`,
			script: pause + `; id -un; grep later /etc/hosts`, want: `\w+\n192.0.2.7 later.test\n`, stops: never,
			drafted: `connect = \[\]\n$`,
		},
		"resolv.conf is replaced, and becomes a link": {
			meanwhile: `cd /etc; [ -e target ] && ln -s target new || { echo search a.test >new; echo search b.test >target; }
				mv new resolv.conf`,
			script: pause + `; cat /etc/resolv.conf; ` + pause + `; cat /etc/resolv.conf`,
			want:   "search a.test\nsearch b.test\n", drafted: `connect = \[\]\n$`, stops: never,
		},
		"a name is looked up after resolv.conf was replaced": {
			etc: map[string]string{"resolv.conf": "nameserver 127.0.0.9\n"}, needs: "curl",
			servers: func(t *testing.T) {
				harness.StartDNS(t, harness.Zone{"web.corp.test": harness.ServerIP})
				serveHTTP(t, ":80", sayHost)
			},
			meanwhile: `echo nameserver ` + harness.ResolverIP + ` >/etc/new; mv /etc/new /etc/resolv.conf`,
			script:    pause + `; curl -sS http://web.corp.test`, want: "web.corp.test\n",
			rule: `connect = ["web.corp.test:80"]`, stops: never,
		},
		"a file is made, renamed and removed by its name": {
			script: `umask 027; echo a >"$TMPDIR/a"; mv "$TMPDIR/a" result; echo b >>result; echo c >lock; ls -l lock | cut -c-10
				rm lock`,
			after: `cat result; ls`, want: "-rw-r-----\na\nb\nresult\n", drafted: `write = \["lock", "result"\]`,
		},
		"a file with a random name": {
			dir: "module", script: `t=$(mktemp new.XXXXXX); echo a >$t; cat $t; rm $t`, want: "a\n",
			drafted: `write = \["\."\]`,
		},
		"a file that is named for its process": {
			dir: "module", script: `echo a >result.$$; mv result.$$ result; cat result`, want: "a\n",
			drafted: `write = \["\."\]`, rule: `write = ["."]`,
		},
		"a program is built meanwhile": {
			dir: "module", meanwhile: `mkdir dist; cp /bin/echo dist/tool`, script: pause + `; dist/tool ran`, want: "ran\n",
			drafted: `read = \["\."\]`, rule: `read = ["dist"]`, stops: 1,
		},
		"the plugin builds a program": {
			script: `mkdir -p out; cp /bin/echo out/tool; out/tool ran`, want: "ran\n",
			drafted: `create = \["out"\]\nconnect`, rule: `write = ["out"]`, stops: 1,
		},
		"the plugin replaces the directory of its program": {
			dir: "module", files: map[string]string{"out/old": ""},
			script: `rm -r out; mkdir out; cp /bin/echo out/tool; out/tool ran`, want: "ran\n",
		},
	})
}
