package network

import (
	"maps"
	"strings"
	"testing"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

const python = "/usr/bin/python3"

// resolving returns a trial for each kind of resolver, in which it fetches http://NAME for each of the names.
func resolving(names, connect, want string) map[string]trial {
	urls := "http://" + strings.ReplaceAll(names, " ", " http://")
	const node = `const [http, dns] = [require("http"), require("dns")]
// resolve4 and resolve6 are c-ares, and lookup is the C library.
const ares = (name, options, done) => dns.resolve4(name, (_, four) => four ? done(null, [{address: four[0], family: 4}])
  : dns.resolve6(name, (_, six) => six ? done(null, [{address: six[0], family: 6}]) : dns.lookup(name, options, done)))
const next = ([url, ...rest]) => url && http.get(url, {lookup: ares}, r => r.on("data", d => process.stdout.write(d))
  .on("end", () => next(rest))).on("error", e => { console.log(e.code); next(rest) })
next(process.argv.slice(1))`
	const urllib = `import sys, urllib.request
for url in sys.argv[1:]:
    try: print(urllib.request.urlopen(url).read().decode(), end="")
    except OSError as error: print(error)`
	trials := map[string]trial{
		"go":          {env: "GODEBUG=netdns=go", script: "$FILES/go " + urls},
		"go with cgo": {needs: "gcc", env: "GODEBUG=netdns=cgo", script: "$FILES/go " + urls},
		"glibc":       {needs: "gcc", script: "$FILES/glibc " + names},
		"musl":        {needs: "musl-gcc", script: "$FILES/musl " + names},
		"curl":        {needs: "curl", script: "for url in " + urls + "; do curl -s $url || echo $?; done"},
		"python":      {needs: python, script: python + " -I -c '" + urllib + "' " + urls},
		"node":        {needs: "node", script: "node -e '" + node + "' " + urls},
	}
	for name, c := range trials {
		c.connect, c.want = connect, want
		trials[name] = c
	}
	return trials
}

func hellos(names string) string { return "hello " + strings.ReplaceAll(names, " ", "\nhello ") + "\n" }

func TestEachResolverFindsListedNames(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	startServers(t)
	const names = "web.corp.test six.corp.test both.corp.test alias.far.test a.b.wild.test " + // from DNS
		"api.example.test v6.example.test localhost" // from /etc/hosts
	const connect = "*.corp.test:80 alias.far.test:80 *.wild.test api.example.test:80 v6.example.test " +
		"localhost:80 absent.far.test"
	trials := resolving(names+" absent.far.test", connect, hellos(names)+"[^h][^\n]*\n")
	for name, c := range resolving("long.far.test", "long.far.test:80", hellos("long.far.test")) {
		if name != "musl" { // before 1.2.4 it has no TCP
			trials[name+" over TCP"] = c
		}
	}
	trials["SRV"] = trial{
		connect: "far.test:80 web.corp.test:80", script: "$FILES/go srv:far.test", want: `hello web.corp.test.:80\n`,
	}
	compareAll(t, stageFiles(t, "go", "glibc", "musl"), trials)
}

// Kubernetes gives its pods such settings. The first name server is down.
func TestEachResolverFollowsSearchDomains(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	startServers(t)
	harness.SetResolvConf(t, "nameserver "+harness.ServerIP, "nameserver "+harness.ResolverIP,
		"search svc.cluster.test corp.test", "options ndots:5")
	const names = "web db alias.far.test"
	compareAll(t, stageFiles(t, "go", "glibc", "musl"),
		resolving(names, "web.corp.test:80 db:80 alias.far.test:80", hellos(names)))
}

func TestANameServerThatIsDownIsNoDenial(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	harness.SetResolvConf(t, "nameserver "+harness.ResolverIP, "options timeout:1 attempts:1")
	compareAll(t, stageFiles(t, "go", "glibc", "musl"), resolving("web.corp.test", "web.corp.test", "[^\n]+\n"))
}

func TestASocketGoesOnToTheNextNameServer(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	startServers(t)
	harness.SetResolvConf(t, "nameserver "+harness.ServerIP, "nameserver "+harness.ResolverIP)
	compare(t, stageFiles(t), trial{
		needs: python, connect: "web.corp.test", script: python + " -I $FILES/sockets.py next_name_server",
		want: "ECONNREFUSED\n" + harness.ResolverIP + "\n",
	})
}

// upgrade sends a request's head, and a line once the server has switched protocols.
const upgrade = python + ` -I -c 'import socket, sys
s = socket.create_connection(("web.corp.test", 81))
s.send(b"GET / HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
print(s.recv(999).split()[1].decode())
s.send(b"ping\n")
print(s.recv(99).decode(), end="")'`

// overHTTP holds what has to be the same with and without a company's proxy.
func overHTTP(env string) map[string]trial {
	const curl, web = "curl -sk -A test ", "web.corp.test"
	trials := map[string]trial{
		"TLS":          {script: curl + "https://" + web + " https://" + web, want: hellos(web + " " + web)},
		"kept alive":   {script: curl + web + "/a " + web + "/b -d body", want: hellos(web + " " + web)},
		"slow":         {script: curl + web + "/slow", want: hellos(web)},
		"cut":          {script: curl + web + "/cut https://" + web + "/cut; echo $?", want: `hello hello \d\d\n`},
		"down":         {script: curl + "-f " + web + ":82 || echo fallback", want: "fallback\n"},
		"down, by TLS": {script: curl + "https://" + web + ":82; echo $?", want: `(7|56)\n`},
		"silent":       {script: curl + "-m 0.3 " + web + ":83; echo $?", want: "28\n"},
		"own headers": {
			script: curl + "-H 'Host: own.test' -H 'x-lower: 1' " + web + ":81/a%2Fb",
			want:   "GET /a%2Fb HTTP/1.*x-lower: 1\r\n.*",
		},
		"go": {script: "$FILES/go http://" + web + " http://" + web + "/cut", want: "hello .*unexpected EOF\n"},
	}
	for name, c := range trials {
		c.needs, c.env, c.connect = "curl", env, web
		trials[name] = c
	}
	return trials
}

func TestHTTPIsAsBare(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	startServers(t)
	trials := overHTTP("")
	trials["upgrade"] = trial{needs: python, connect: "web.corp.test:81", script: upgrade, want: "101\nping\n"}
	trials["git"] = trial{
		needs: "git", connect: "web.corp.test", want: "0\n0\n",
		script: "for s in http https; do git -C / -c http.sslVerify=false ls-remote $s://web.corp.test/repo; echo $?; done",
	}
	trials["python by TLS"] = trial{
		needs: python, connect: "web.corp.test:443", want: hellos("web.corp.test"),
		script: python + ` -I -c 'import ssl, urllib.request as r
print(r.urlopen("https://web.corp.test", context=ssl._create_unverified_context()).read().decode(), end="")'`,
	}
	compareAll(t, stageFiles(t, "go"), trials)
}

func TestHTTPIsAsBareBehindAProxy(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	startServers(t)
	startTinyproxy(t)
	serve(t, "127.0.0.1:1080", serveSOCKS)
	const url = "=http://me:made-up@proxy.corp.test:3128"
	trials := overHTTP("http_proxy" + url + " https_proxy" + url)
	const via = " web.corp.test:81 db.corp.test:81 | grep -c ^Via"
	maps.Copy(trials, map[string]trial{
		"no_proxy": {
			needs: "curl", env: "http_proxy" + url + " no_proxy=db.corp.test", connect: "*.corp.test:81",
			script: "curl -s" + via, want: "1\n",
		},
		"a star": {needs: "curl", env: "http_proxy" + url, connect: "*", script: "curl -s" + via, want: "2\n"},
		"python": {
			needs: python, env: "http_proxy" + url, connect: "web.corp.test:80", want: `b'hello web.corp.test\\n'\n`,
			script: python + ` -I -c 'import urllib.request as r; print(r.urlopen("http://web.corp.test").read())'`,
		},
		"the proxy is down": {
			needs: "curl", env: "http_proxy=proxy.corp.test:82", connect: "web.corp.test",
			script: "curl -s web.corp.test; echo $?", want: "7\n",
		},
		"the password is wrong": {
			needs: "curl", env: "https_proxy=me:wrong@proxy.corp.test:3128", connect: "web.corp.test",
			script: "curl -sS https://web.corp.test", want: ".*40[17].*",
		},
		"ALL_PROXY, which Go ignores": {
			needs: "curl", env: "ALL_PROXY=socks5h://127.0.0.1:1080", connect: "127.0.0.1:1080 web.corp.test:80",
			script: "$FILES/go http://web.corp.test; curl -s only.socks.test", want: hellos("web.corp.test only.socks.test"),
		},
		"SOCKS in http_proxy": {
			needs: "curl", env: "http_proxy=socks5h://localhost:1080", connect: "localhost:1080",
			script: "curl -s only.socks.test || echo fallback", want: hellos("only.socks.test"),
		},
	})
	compareAll(t, stageFiles(t, "go"), trials)
}

func TestSocketsAreAsBare(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	startServers(t)
	trials := map[string]trial{}
	for function, want := range map[string]string{
		"connect_again": "ok EISCONN EISCONN\nEINPROGRESS ok EISCONN\nECONNREFUSED ECONNREFUSED ECONNREFUSED\n" +
			"EINPROGRESS ECONNREFUSED EINPROGRESS\nEINPROGRESS EALREADY\n",
		"epoll_first":   `\[True\]\n`,
		"options_first": `\[1, 77, 0\] 7\nTrue \('192.0.2.1', 80\)\n`,
		"send_timeout":  "EINPROGRESS\n",
		"alarm":         "alarm\n",
		"timer":         `\{'EINPROGRESS'\}\n`,
		"seqpacket":     "b'one'\n",
		"full_backlog":  "EAGAIN\nok\n",
		"free_port":     "ECONNREFUSED\nok\n",
		"handed_on":     "ok\n",
		"close_is_seen": "b''\n",
		"mode_first":    "ok\n",
		"own_name":      "True .*\n",
	} {
		// If a call outlasts a signal, the limit ends it with another status.
		script := "timeout -s KILL 100 " + python + " -I $FILES/sockets.py " + function
		trials[function] = trial{needs: python, connect: "web.corp.test", script: script, want: want}
	}
	trials["a thousand connections at once"] = trial{
		connect: "web.corp.test", script: "try crowd web.corp.test:80 1000", want: "<nil>\n",
	}
	trials["timeout"] = trial{
		needs: python, connect: "web.corp.test", want: "124\n",
		script: "timeout -k 20 1 " + python + " -I $FILES/sockets.py hang; echo $?",
	}
	compareAll(t, stageFiles(t), trials)
}

func TestSSHReachesAListedName(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	startServers(t)
	b := newBox(t)
	b.Must(harness.Need(t, "ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", "key")
	settings := b.Write("sshd_config", "PidFile none\nHostKey "+b.Path("key")+"\nListenAddress "+harness.ServerIP)
	b.Start(harness.Need(t, "/usr/sbin/sshd"), "-D", "-e", "-f", settings)
	awaitServer(t, harness.ServerIP+":22")
	const options = "-F none -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
	compare(t, stageFiles(t), trial{
		needs: "ssh", connect: "db.corp.test:22", script: "ssh " + options + " made-up@db.corp.test true",
		want: ".*Permanently added 'db.corp.test'.*Permission denied .publickey.*",
	})
}
