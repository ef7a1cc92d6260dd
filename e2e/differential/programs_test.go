package differential

import (
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// serveHTTP answers on an address of the row's network until the row ends.
func serveHTTP(t *testing.T, address string, handler http.HandlerFunc) {
	harness.RequireOwnNetwork(t)
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
}

// sayHost answers with the name that was asked for.
func sayHost(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host+"\n") }

func TestOrdinaryPrograms(t *testing.T) {
	judge(t, map[string]row{
		"text tools": {
			files:  map[string]string{"in/names": "b\na\nb\n"},
			script: `sort in/names | uniq -c | awk '{print $2 $1}' | sed s/a/A/ | tee "$(mktemp)"`, want: "A1\nb2\n",
		},
		"a file that may be absent": {
			files:  map[string]string{"../home/.tool/profile": "prod\n"},
			script: `cat ~/.tool/profile 2>/dev/null || echo default`, want: "prod\n", stops: 1,
		},
		"a script as the plugin": {
			files: map[string]string{"in": "a\n"}, isPlugin: true, script: `cat in`, want: "a\n",
		},
		"a provider's own login": {
			files: map[string]string{"../home/.aws/config": "a\n"}, env: []string{"AWS_PROFILE=prod"},
			provider: "hashicorp/aws", script: `cat ~/.aws/config; env | grep ^AWS_`, want: "a\nAWS_PROFILE=prod\n",
		},
		"tar and gzip": {
			files:  map[string]string{"site/index.html": "hello\n"},
			script: `mkdir -p out/copy && tar czf out/site.tgz site && tar xzf out/site.tgz --no-same-owner -C out/copy`,
			after:  `cat out/copy/site/index.html`, want: "hello\n",
		},
		"git": {
			needs: "git", dir: "live/test", files: map[string]string{"a.txt": "a\n"},
			setup:  `cd ../..; git init -q; git add -A; git -c user.name=a -c user.email=a@example.test commit -qm first`,
			script: `git log --format=%s; git show HEAD:./a.txt`, want: "first\na\n",
		},
		"Python with a module beside the script": {
			needs: "/usr/bin/python3", files: map[string]string{"lib/main.py": "import x; print(x.y)", "lib/x.py": "y = 1"},
			script: `python3 lib/main.py`, want: "1\n",
		},
		"a program's settings in etc": {
			etc: map[string]string{"tool/settings": "a\n"}, script: `cat /etc/tool/settings`, want: "a\n",
		},
		"a file that is replaced in a listed directory": {
			files: map[string]string{"given/token": "old\n"}, meanwhile: `echo new >given/next; mv given/next given/token`,
			script: `cat given/token; ` + pause + `; cat given/token`, want: "old\nnew\n",
			rule: `read = ["given"]`, stops: never,
		},
		"Terraform reads one file and writes another": {
			files: map[string]string{"in/name": "a"}, providers: "local",
			config: `data "local_file" "in" { filename = "in/name" }
resource "local_file" "out" {
  filename = "out/name"
  content  = data.local_file.in.content
}
output "name" { value = local_file.out.content }`,
			after: `cat out/name`, want: "name=\"a\"\na",
		},
	})
}
