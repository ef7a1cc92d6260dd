//go:build packaging

package packaging

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestGoInstallFromAClone(t *testing.T) {
	t.Parallel()
	b := developer(t)
	b.Setenv("GOBIN="+b.Path("bin"), "GOFLAGS=-trimpath", "CGO_ENABLED=0")
	b.Must("git", "clone", "--quiet", repository(t), "clone")
	b.Must("go", "install", "-C", "clone", "./cmd/shim")
	assert.Equal(t, "shim "+version(t)+"\n", b.Must(b.Path("bin/shim"), "version").Stdout, "with no tag")
	for _, step := range []string{"git tag v1.2.3-rc.1", commit, "git tag v1.2.3", commit} {
		b.Must("sh", "-ec", "cd clone; "+step+"; go install ./cmd/shim")
		assert.Equal(t, "shim "+b.Must("clone/packaging/version").Stdout, b.Must("bin/shim", "version").Stdout, step)
	}
	apply(t, project(t), b.Path("bin/shim")+" run -- terraform")
}

const outsideHost = `package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"

	"github.com/hashicorp/go-plugin"
	"github.com/plugin-shim/plugin-shim/launcher/goplugin"
)

func main() {
	config := &plugin.ClientConfig{
		Cmd:              exec.Command(os.Args[1]),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		Plugins:          plugin.PluginSet{},
		HandshakeConfig: plugin.HandshakeConfig{
			ProtocolVersion:  5,
			MagicCookieKey:   "TF_PLUGIN_MAGIC_COOKIE",
			MagicCookieValue: "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
		},
	}
	if err := goplugin.Configure(config); err != nil {
		log.Fatal(err)
	}
	client := plugin.NewClient(config)
	defer client.Kill()
	conn, err := client.Client()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("ping:", conn.Ping())
}
`

func TestGoFetchesFromAGitURL(t *testing.T) {
	t.Parallel()
	b := developer(t)
	goEnv := func(key string) string { return strings.TrimSpace(b.Must("go", "env", key).Stdout) }
	b.Must("git", "clone", "--quiet", "--bare", repository(t), "origin.git")
	b.Must("git", "-C", "origin.git", "tag", "v1.2.3")
	b.Setenv(
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+b.Path("origin.git")+".insteadOf",
		"GIT_CONFIG_VALUE_0=https://"+module,
		"GOPRIVATE="+module, "GOSUMDB=off",
		// The made-up v1.2.3 must not enter the real module cache.
		"GOMODCACHE="+b.Path("modules"), "GOPROXY=file://"+goEnv("GOMODCACHE")+"/cache/download,"+goEnv("GOPROXY"),
		"GOBIN="+b.Path("bin"), "GOFLAGS=-trimpath -modcacherw", "CGO_ENABLED=0")

	b.Must("go", "install", module+"/cmd/shim@latest")
	assert.Regexp(t, `^shim v?1\.2\.3\n$`, b.Must(b.Path("bin/shim"), "version").Stdout)
	installed := project(t)
	apply(t, installed, b.Path("bin/shim")+" run -- terraform")
	readme(t, installed, b.Path("bin"))

	// An outside module starts a real provider under a long TMPDIR.
	b.Write("host/main.go", outsideHost)
	b.Dir = b.Path("host")
	b.Must("go", "mod", "init", "example.com/host")
	b.Must("go", "get", module+"/launcher/goplugin@latest")
	b.Must("go", "build", "-ldflags=-s -w")
	provider := b.Must("find", harness.LocalProvider(t), "-type", "f").Stdout
	b.SetTmp(longTmp)
	assert.Equal(t, "ping: <nil>\n", b.Must(b.Path("host"), strings.TrimSpace(provider)).Stdout)
}
