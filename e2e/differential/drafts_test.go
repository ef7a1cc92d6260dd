package differential

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// isLater reports whether a step stands for a later job than the audit's.
func isLater(s step) bool { return s == underDraft || s == underHints }

// In each of these rows, something differs between the audit and the runs under a policy.
func TestWhatChangesBetweenJobs(t *testing.T) {
	jobs := 0
	nextJob := func() int { jobs++; return jobs } // each row has a process of its own
	judge(t, map[string]row{
		"ssh-agent's socket": {
			needs: "ssh-agent ssh-add", setup: `ssh-keygen -q -t ed25519 -N '' -C made-up -f ../key`,
			before: func(b *harness.Box, _ step) {
				socket := fmt.Sprintf("%s/agent.%d", b.Mkdir(b.Root+"/ssh"), nextJob())
				b.Start("ssh-agent", "-D", "-a", socket).Line()
				b.Setenv("SSH_AUTH_SOCK=" + socket)
				b.Must("ssh-add", "-q", "../key")
			},
			chosen: `env = ["SSH_AUTH_SOCK"]`, script: `ssh-add -l | cut -d ' ' -f 3`, want: "made-up\n",
			drafted: `connect = \["\$SSH_AUTH_SOCK"\]`, stops: 1,
		},
		"a token file that a variable names": {
			before: func(b *harness.Box, _ step) {
				b.Setenv("TOKEN_FILE=" + b.Write(fmt.Sprintf("%s/job-%d/token", b.Root, nextJob()), "made-up\n"))
			},
			chosen: `env = ["TOKEN_FILE"]`, script: `cat "$TOKEN_FILE"`, want: "made-up\n",
			drafted: `read = \["\$TOKEN_FILE"\]`, stops: 1,
		},
		"GitHub's OIDC host": {
			needs: "curl",
			servers: func(t *testing.T) {
				harness.StartDNS(t, harness.Zone{"*.actions.githubusercontent.com": harness.ServerIP})
				serveHTTP(t, ":80", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "made-up") })
			},
			before: func(b *harness.Box, _ step) {
				b.Write("url", fmt.Sprintf("http://run-actions-%d.actions.githubusercontent.com", nextJob()))
			},
			rule: `read = ["url"]`, script: `curl -sS "$(cat url)"`, want: "made-up", stops: 2,
		},
		"Python's version under pyenv": {
			needs: "/usr/bin/python3",
			files: map[string]string{
				"../home/.pyenv/shims/python": "#!/bin/sh\nexec ~/.pyenv/libexec/pyenv \"$@\"",
				"../home/.pyenv/libexec/pyenv": "#!/bin/sh\n" +
					`exec ~/.pyenv/versions/"$(cat ~/.pyenv/version)"/bin/python "$@"`,
			},
			before: func(b *harness.Box, s step) {
				version := "3.11.7"
				if isLater(s) {
					version = "3.12.1"
				}
				b.Write("../home/.pyenv/version", version)
				installation := b.Root + "/home/.pyenv/versions/" + version
				b.Must("/usr/bin/python3", "-m", "venv", "--without-pip", installation)
				b.Must("sh", "-ec", `cd "$0"/lib/*/site-packages; echo 'name = "tool"' >tool.py`, installation)
			},
			script: `~/.pyenv/shims/python -c 'import tool; print(tool.name)'`, want: "tool\n",
			drafted: `read = \["~/.pyenv"\]`, stops: 1,
		},
	})
}

// mockMetadata takes the place of Google's metadata server.
const mockMetadata = "127.0.0.1:8169"

func serveMockMetadata(t *testing.T) {
	serveHTTP(t, mockMetadata, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "made-up") })
}

func TestAMetadataServer(t *testing.T) {
	const given = `env = ["GCE_METADATA_HOST"]` + "\n"
	ask := `curl -fs "http://$GCE_METADATA_HOST/"`
	judge(t, map[string]row{
		"whose answer is needed": {
			needs: "curl", env: []string{"GCE_METADATA_HOST=" + mockMetadata}, servers: serveMockMetadata,
			chosen: given + `connect = ["` + mockMetadata + `"]`, script: ask, want: "made-up", stops: never,
		},
		"whose answer is discarded": {
			needs: "curl", env: []string{"GCE_METADATA_HOST=" + mockMetadata}, servers: serveMockMetadata,
			chosen: given + `ignore = ["` + mockMetadata + `"]`, script: ask + " >/dev/null; echo done", want: "done\n",
			drafted: `connect = \[\]`, stops: never,
		},
	})
}
