//go:build packaging

package packaging

import (
	"debug/buildinfo"
	"debug/elf"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

const changelog = "share/doc/plugin-shim/CHANGELOG.md"

var hosts = []string{"terraform", "tofu", "terragrunt", "tflint", "packer"}

// files is what every format holds, in the form of `find -printf '%M %P'`.
func files(others ...string) []string {
	all := []string{
		"-rwxr-xr-x bin/shim",
		"-rw-r--r-- share/man/man1/shim.1.gz",
		"-rw-r--r-- share/plugin-shim/policy.example.toml",
		"-rw-r--r-- share/bash-completion/completions/shim",
		"-rw-r--r-- share/fish/vendor_completions.d/shim.fish",
	}
	for _, host := range hosts {
		all = append(all, "lrwxrwxrwx lib/plugin-shim/bin/"+host)
	}
	pages, _ := filepath.Glob("../docs/*.md")
	for _, page := range append(pages, "../README.md", "../CHANGELOG.md") {
		all = append(all, "-rw-r--r-- share/doc/plugin-shim"+strings.TrimPrefix(page, ".."))
	}
	for _, other := range others {
		all = append(all, "-rw-r--r-- "+other)
	}
	return all
}

// filesAtAFixedPrefix adds what login shells need.
func filesAtAFixedPrefix(others ...string) []string {
	all := files(append(others, "share/fish/vendor_conf.d/plugin-shim.fish")...)
	for _, host := range hosts {
		all = append(all, "lrwxrwxrwx lib/plugin-shim/optional/"+host+"/"+host)
	}
	return all
}

func lines(text string) []string { return strings.Split(strings.TrimSpace(text), "\n") }

// checkPrefix compares an unpacked package with the list of its files.
func checkPrefix(t *testing.T, b *harness.Box, prefix, arch string, want []string) {
	assert.ElementsMatch(t, want, lines(b.Must("find", prefix, "!", "-type", "d", "-printf", `%M %P\n`).Stdout))
	assert.Empty(t, b.Must("find", prefix, "-type", "d", "!", "-perm", "755").Stdout)
	assert.Empty(t, b.Must("find", "-L", prefix+"/lib", "!", "-type", "d", "!", "-samefile", prefix+"/bin/shim").Stdout)
	b.Must("cmp", prefix+"/bin/shim", unpack(t, b, arch)+"/bin/shim")
}

func eachArch(t *testing.T, test func(t *testing.T, b *harness.Box, arch string)) {
	t.Parallel()
	for _, arch := range architectures {
		t.Run(arch, func(t *testing.T) { test(t, harness.New(t, 20), arch) })
	}
}

func TestDebContents(t *testing.T) {
	eachArch(t, func(t *testing.T, b *harness.Box, arch string) {
		dpkgDeb, deb := harness.Need(t, "dpkg-deb"), debFile(t, arch)
		b.Must(dpkgDeb, "--raw-extract", deb, "root")
		checkPrefix(t, b, b.Path("root/usr"), arch, filesAtAFixedPrefix(
			"share/zsh/vendor-completions/_shim",
			"share/doc/plugin-shim/copyright",
			"share/doc/plugin-shim/changelog.gz",
			"share/doc/plugin-shim/changelog.Debian.gz",
			"share/lintian/overrides/plugin-shim"))
		assert.Equal(t, read(t, "../CHANGELOG.md"), b.Must("zcat", "root/usr/share/doc/plugin-shim/changelog.gz").Stdout)
		assert.Equal(t, "DEBIAN\netc\nusr\n", b.Must("ls", "root").Stdout)
		assert.Equal(t, "/etc/profile.d/plugin-shim.sh", strings.TrimSpace(b.Read("root/DEBIAN/conffiles")))
		assert.Subset(t, []string{"control", "md5sums", "conffiles"}, harness.Tree(b.Path("root/DEBIAN")), "no scripts")
		assert.Equal(t, "Package: plugin-shim\nVersion: "+version(t)+"-1\nArchitecture: "+arch+"\n",
			b.Must(dpkgDeb, "--field", deb, "Package", "Version", "Architecture", "Provides", "Replaces", "Conflicts",
				"Depends").Stdout)
	})
}

func TestRPMContents(t *testing.T) {
	eachArch(t, func(t *testing.T, b *harness.Box, arch string) {
		rpm, file := harness.Need(t, "rpm"), rpmFile(t, arch)
		query := func(args ...string) string { return b.Must(slices.Concat([]string{rpm, "-qp", file}, args)...).Stdout }
		b.Must("sh", "-c", `"$0" - <"$1" | tar -xz`, harness.Need(t, "rpm2archive"), file)
		checkPrefix(t, b, b.Path("usr"), arch, filesAtAFixedPrefix(
			"share/zsh/site-functions/_shim", "share/licenses/plugin-shim/LICENSE"))
		assert.Equal(t, read(t, "../CHANGELOG.md"), b.Read("usr/"+changelog))
		assert.Equal(t, "etc\nusr\n", b.Must("ls").Stdout)
		assert.Equal(t, "/etc/profile.d/plugin-shim.sh\n", query("--configfiles"))
		assert.Empty(t, query("--scripts", "--triggers", "--filetriggers", "--obsoletes", "--conflicts"))
		assert.Equal(t, "plugin-shim "+version(t)+" "+machine(arch), query("--qf", "%{NAME} %{VERSION} %{ARCH}"))
		for _, provided := range lines(query("--provides")) {
			assert.Regexp(t, `^plugin-shim\b`, provided)
		}
	})
}

func TestTarballContents(t *testing.T) {
	eachArch(t, func(t *testing.T, b *harness.Box, arch string) {
		prefix := unpack(t, b, arch)
		checkPrefix(t, b, prefix, arch, files("share/zsh/site-functions/_shim", "share/doc/plugin-shim/copyright"))
		assert.Equal(t, read(t, "../CHANGELOG.md"), b.Read(prefix+"/"+changelog))

		binary, err := elf.Open(prefix + "/bin/shim")
		require.NoError(t, err)
		t.Cleanup(func() { _ = binary.Close() })
		assert.Equal(t, map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch], binary.Machine)
		assert.Nil(t, binary.Section(".interp"), "a static binary needs no loader")

		info, err := buildinfo.ReadFile(prefix + "/bin/shim")
		require.NoError(t, err)
		require.NotEmpty(t, info.Deps)
		licences := b.Read(prefix + "/share/doc/plugin-shim/copyright")
		assert.Contains(t, licences, read(t, "../LICENSE"))
		assert.Regexp(t, `The Go standard library =+\s+Copyright`, licences)
		for _, dep := range info.Deps {
			assert.Contains(t, licences, dep.Path+" "+dep.Version)
			assert.NotEqual(t, "github.com/hashicorp/go-plugin", dep.Path)
		}
	})
}

func TestChecksumsCoverEveryFile(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 20)
	b.Dir = dist(t)
	want := []string{filepath.Base(sourceTarball(t)) + ": OK"}
	for _, arch := range architectures {
		for _, file := range []string{debFile(t, arch), rpmFile(t, arch), tarball(t, arch)} {
			want = append(want, filepath.Base(file)+": OK")
		}
	}
	assert.ElementsMatch(t, want, lines(b.Must("sha256sum", "--check", "SHA256SUMS").Stdout))
	assert.Len(t, harness.Tree(b.Dir), len(want)+1)
}

func TestBuildIsReproducible(t *testing.T) {
	t.Parallel()
	first := dist(t)
	b := developer(t)
	b.Setenv("TZ=Asia/Tokyo", "LC_ALL=C.UTF-8", "GOAMD64=v3", "CGO_ENABLED=1")
	b.Must("sh", "-ec", "umask 077"+cloneAndBuild, b.Path("second"), repository(t), harness.Root())
	b.Must("diff", "--recursive", first, "second")
}
