//go:build packaging

package packaging

import (
	"encoding/json"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// privateNix gives the box a Nix that is offline and has a store of its own.
func privateNix(t *testing.T, b *harness.Box) {
	harness.Need(t, "nix-build")
	//nolint:misspell // "substituters" is the name of a setting
	b.Write(b.Root+"/conf/nix.conf", `
		substituters =
		builders =
		build-users-group =
		sandbox-paths =
		sandbox-fallback = false
		experimental-features = nix-command flakes
		flake-registry = `+b.Write(b.Root+"/conf/registry.json", `{"version": 2, "flakes": []}`)+"\n")
	b.Setenv("NIX_CONF_DIR="+b.Root+"/conf", "NIX_USER_CONF_FILES=", "XDG_CACHE_HOME="+b.Root+"/cache", "NIX_REMOTE=local",
		"NIX_STORE_DIR="+b.Root+"/store", "NIX_STATE_DIR="+b.Root+"/state", "NIX_LOG_DIR="+b.Root+"/log")
	t.Cleanup(func() { b.Run("chmod", "-R", "u+w", b.Root+"/store") })
}

// standIn gives the box a private Nix, and the tools of the stand-in for nixpkgs.
func standIn(t *testing.T) *harness.Box {
	b := harness.New(t, 20)
	privateNix(t, b)
	tools := b.Mkdir(b.Root + "/tools")
	b.Setenv("STAND_IN="+tools, "NIX_PATH=nixpkgs="+harness.Root()+"/packaging/testdata/nixpkgs")
	b.Must("cp", "-R", unpack(t, b, runtime.GOARCH), tools+"/shim")
	b.Must("cp", "-R", harness.LocalProvider(t), tools+"/providers")
	b.Must("cp", harness.Need(t, "busybox"), b.Mkdir(tools+"/busybox"))
	b.Must("cp", harness.Terraform(t), b.Mkdir(tools+"/terraform"))
	for _, name := range []string{"packer", "tflint"} { // only their names matter
		b.Script(tools+"/"+name+"/"+name, "echo this is "+name)
	}
	return b
}

// policyIn writes a policy for hashicorp/local. The test's store is not at
// /nix/store, which every plugin may read.
func policyIn(b *harness.Box, name, rule string) string {
	const policy = "version = 1\n[[plugin]]\nmatch = \"hashicorp/local\"\nwithhold = [\"*\"]\nread = [%q]\n%s\n"
	return b.Write(name, fmt.Sprintf(policy, b.Root+"/store", rule))
}

func TestNixBuild(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{
		// The build directory is TMPDIR.
		"sandbox on": {"--option", "sandbox", "true", "--option", "sandbox-build-dir", "/" + strings.Repeat("b", longTmp)},
		// In this Nix, TMPDIR is named after the derivation.
		"sandbox off": {"--option", "sandbox", "false", "--argstr", "name", strings.Repeat("n", 80)},
	} {
		t.Run(name, func(t *testing.T) {
			b := standIn(t)
			build := func(attribute, rule string) harness.Result {
				return b.Run(append([]string{
					"nix-build", harness.Root() + "/packaging/testdata/apply.nix", "-A", attribute,
					"--arg", "config", b.Write("main.tf", harness.LocalFile), "--arg", "policy", policyIn(b, "policy.toml", rule),
				}, args...)...)
			}
			require.Contains(t, build("bare", "").Text(), unrecognized)
			for _, attribute := range []string{"wrapped", "isolated", "confined"} {
				r := build(attribute, `write = ["."]`)
				require.Zero(t, r.Status, r.Stderr)
				assert.Equal(t, "hello", b.Read("result"))
				if attribute == "confined" {
					requireFiltered(t, r.Stderr)
				} else {
					requireRelayed(t, r.Stderr)
				}
			}
			assert.Equal(t, build("wrapped", "").Stdout, build("pluginsLast", "").Stdout, "withPlugins may come before or after")
			require.Regexp(t, "permission denied.*the policy confined hashicorp/local",
				build("confined", `denials = "off"`).Text())

			const watched = "denials = \"stop\"\nconnect = []\n"
			r := build("confined", watched+`write = ["."]`)
			require.Zero(t, r.Status, r.Stderr)
			require.Regexp(t, `hashicorp/local was stopped, as its policy denied writing \S+/hello.txt`,
				build("confined", watched).Text())
		})
	}
}

func TestNixFindsEachHostsProgram(t *testing.T) {
	t.Parallel()
	b := standIn(t)
	build := []string{"nix-build", harness.Root() + "/packaging/testdata/apply.nix", "--option", "sandbox", "false", "-A"}
	for _, host := range []string{"packer", "tflint"} {
		b.Must(append(build, host)...)
		assert.Equal(t, "this is "+host+"\n", b.Must(b.Path("result/bin/"+host)).Stdout)
	}
	assert.Contains(t, b.Run(append(build, "misnamed")...).Stderr, "/bin/terraform does not exist")
}

func TestNixKeepsTheHostsVersionMetaAndPassthru(t *testing.T) {
	t.Parallel()
	r := standIn(t).Must("nix-instantiate", "--eval", "--strict", "--json",
		harness.Root()+"/packaging/testdata/apply.nix", "-A", "kept")
	assert.JSONEq(t, `{"version": "1.0", "meta": {"license": {"free": false}, "mainProgram": "terraform"},
		"plugins": ["hashicorp_local"], "full": "terraform-with-shim"}`, r.Stdout)
}

func TestTheNixExampleBuildsAsPrinted(t *testing.T) {
	t.Parallel()
	b := standIn(t)
	example := harness.CodeBlock(t, "docs/nix.md", "## Wrap Terraform", "nix")
	b.Must("ln", "-s", harness.Root(), "plugin-shim")
	b.Write("main.tf", harness.LocalFile)
	policyIn(b, "policy.toml", "")
	build := []string{
		"nix-build", "--option", "sandbox", "true", "--option", "sandbox-build-dir", "/" + strings.Repeat("b", longTmp),
	}
	assert.Contains(t, b.Must(append(build, b.Write("default.nix", example))...).Stderr, "1 to add")

	b.Must("rm", "policy.toml")
	assert.Regexp(t, `policy\.toml.*(No such file|does not exist)`, b.Run(build...).Stderr)

	policyIn(b, "policy.toml", "")
	b.Write("default.nix", regexp.MustCompile(`.*allowUnfree.*`).ReplaceAllString(example, ""))
	assert.Contains(t, b.Run(build...).Stderr, "unfree license")
}

// recipe is what package.nix passes to buildGoModule.
type recipe struct {
	Version, Src, VendorHash, PostInstall string
	SubPackages, Ldflags                  []string
	Env                                   map[string]int
}

// evalRecipe evaluates the flake's package in a clone, with the stand-in for nixpkgs.
func evalRecipe(t *testing.T, b *harness.Box) (r recipe) {
	b.Setenv("GOCACHE=" + strings.TrimSpace(b.Must("go", "env", "GOCACHE").Stdout)) // privateNix moves XDG_CACHE_HOME
	privateNix(t, b)
	b.Must("git", "clone", "--quiet", repository(t), "clone")
	out := b.Must("nix", "eval", "--json", "--no-write-lock-file",
		"git+file://"+b.Path("clone")+"#default",
		"--override-input", "nixpkgs", "path:"+b.Path("clone/packaging/testdata/nixpkgs"))
	require.NoError(t, json.Unmarshal([]byte(out.Stdout), &r))
	return r
}

func TestNixOverlayOfTheFlakeHasTheCommitsVersion(t *testing.T) {
	t.Parallel()
	b := developer(t)
	privateNix(t, b)
	b.Write("user/flake.nix", fmt.Sprintf(`{
		inputs.nixpkgs.url = "path:%s/packaging/testdata/nixpkgs";
		inputs.plugin-shim = { url = "git+file://%[1]s"; inputs.nixpkgs.follows = "nixpkgs"; };
		outputs = { self, nixpkgs, plugin-shim }: let pkgs = nixpkgs.legacyPackages.x86_64-linux; in
			{ inherit ((plugin-shim.overlays.default pkgs pkgs).plugin-shim) version; };
	}`, repository(t)))
	assert.Equal(t, version(t), b.Must("nix", "eval", "--raw", "path:"+b.Path("user")+"#version").Stdout)
}

func TestNixVendorHash(t *testing.T) {
	t.Parallel()
	b := developer(t)
	r := evalRecipe(t, b)
	b.Must("go", "mod", "vendor", "-C", r.Src, "-o", b.Path("vendor"))
	want := strings.TrimSpace(b.Must("nix", "hash", "path", "vendor").Stdout)
	assert.Equal(t, want, strings.TrimSpace(b.Must(b.Path("clone/packaging/nix/update-vendor-hash")).Stdout))
	assert.Equal(t, want, r.VendorHash, "run packaging/nix/update-vendor-hash")
}

// TestNixRecipe takes buildGoModule's steps by hand, on the source that Nix stored.
func TestNixRecipe(t *testing.T) {
	t.Parallel()
	b := developer(t)
	r := evalRecipe(t, b)
	out := b.Path("out")
	b.Must("cp", "-R", "--no-preserve=mode", r.Src, "source")
	b.Dir = b.Path("source")
	b.Setenv("out="+out, "GOBIN="+out+"/bin", "GOFLAGS=-trimpath")
	for key, value := range r.Env {
		b.Setenv(fmt.Sprint(key, "=", value))
	}
	b.Must("go", "mod", "vendor")
	for _, pkg := range r.SubPackages {
		b.Must("go", "install", "-mod=vendor", "-ldflags="+strings.Join(r.Ldflags, " "), "./"+pkg)
	}
	b.Must("sh", "-ec", r.PostInstall)

	assert.Equal(t, version(t), r.Version)
	assert.Equal(t, "shim "+r.Version+"\n", b.Must(out+"/bin/shim", "version").Stdout)
	assert.FileExists(t, out+"/share/man/man1/shim.1")
	apply(t, project(t), "PATH="+out+"/lib/plugin-shim/bin:$PATH terraform")
}
