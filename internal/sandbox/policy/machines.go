package policy

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// families has what a desktop, an image, a runner or the host sets whatever the job is. Nobody set it for a plugin.
var families = sync.OnceValue(func() []string {
	return strings.Fields(strings.Join([]string{
		// Shells and terminals.
		`_ OLDPWD SHLVL PS1 PROMPT_COMMAND HISTCONTROL HISTFILE HISTSIZE HISTTIMEFORMAT MAIL MOTD_SHOWN EDITOR VISUAL
		BROWSER PAGER MANPAGER MANPATH INFOPATH LESS LESSCLOSE LESSOPEN LESS_* LSCOLORS LS_COLORS COLORTERM COLORFGBG
		COLUMNS LINES FORCE_COLOR CLICOLOR* ZSH ZSH_* ZDOTDIR FPATH P9K_* _P9K_* STARSHIP_* FZF_* DIRENV_* TERMINFO*
		TERM_* TMUX TMUX_* STY VTE_* KITTY_* ALACRITTY_* WEZTERM_* GHOSTTY_* KONSOLE_* VSCODE_* WSL_* WSLENV WT_*
		SUDO_COMMAND SUDO_GID SUDO_HOME SUDO_UID SSH_AGENT_* SSH_CLIENT SSH_CONNECTION SSH_TTY GPG_AGENT_INFO GPG_TTY`,
		// Desktops and systemd.
		`XDG_* DBUS_STARTER_* DESKTOP_* DISPLAY XAUTHORITY XMODIFIERS XCURSOR_* WINDOWID WINDOWPATH SESSION_MANAGER
		WAYLAND_* GNOME_* GDMSESSION GDM_* GSM_* GJS_* GIO_* GDK_* GTK_* GTK2_* GTK3_* CLUTTER_* KDE_* QT_* IM_CONFIG_*
		PAPERSIZE DEBUGINFOD_* INVOCATION_ID JOURNAL_STREAM MANAGERPID* SYSTEMD_* MEMORY_PRESSURE_*`,
		// Installed tools, and how they show their output.
		`JAVA_HOME_* GOROOT_* ANDROID_HOME ANDROID_NDK* ANDROID_SDK_* DOTNET_* HOMEBREW_* NVM_* PYENV_SHELL CONDA CONDA_*
		_CE_* VIRTUAL_ENV_* MISE_SHELL __MISE_* SDKMAN_* NIX_* PIPX_* PKG_CONFIG_PATH GIT_EDITOR GIT_PAGER
		GIT_TERMINAL_PROMPT GH_PAGER AWS_PAGER AWS_EXECUTION_ENV AZURE_HTTP_USER_AGENT CLOUDSDK_ROOT_DIR
		GOOGLE_CLOUD_SDK_HOME PGDATA DEBIAN_FRONTEND`,
		// GitHub's runners.
		`GITHUB_* RUNNER_* ACTIONS_* ACCEPT_EULA AGENT_TOOLSDIRECTORY ANT_HOME BOOTSTRAP_HASKELL_* CHROME_BIN
		CHROMEWEBDRIVER EDGEWEBDRIVER GECKOWEBDRIVER ENABLE_RUNNER_TRACING GHCUP_* GRADLE_HOME ImageOS ImageVersion LEIN_*
		POWERSHELL_DISTRIBUTION_CHANNEL SELENIUM_JAR_PATH SGX_AESM_ADDR SWIFT_PATH USE_BAZEL_FALLBACK_VERSION VCPKG_*`,
		// GitLab's runners.
		`CI_* FF_* GITLAB_ENV GITLAB_FEATURES GITLAB_USER_* CHAT_CHANNEL CHAT_INPUT CHAT_USER_ID GIT_DEPTH GIT_STRATEGY
		GIT_SUBMODULE_* DOCKER_DRIVER DOCKER_TLS_CERTDIR`,
		// Atlantis and its images.
		`ATLANTIS_* COMMENT_ARGS DEFAULT_CONFTEST_VERSION DEFAULT_OPENTOFU_VERSION DEFAULT_TERRAFORM_VERSION
		DEBIAN_*_VERSION BASH_VERSION CA_CERTIFICATES_VERSION COREUTILS_ENV_VERSION CURL_VERSION DUMB_INIT_VERSION
		GCOMPAT_VERSION LIBCAP_VERSION OPENSSH_VERSION UNZIP_VERSION`,
		// The host, what starts it, and shim.
		`TF_APPEND_USER_AGENT TF_CLI_* TF_DATA_DIR TF_DISABLE_PLUGIN_TLS TF_INPUT TF_IN_AUTOMATION TF_PLUGIN_*
		TF_REATTACH_PROVIDERS TF_REGISTRY_* TF_TEMP_LOG_PATH TG_* TERRAGRUNT_* TFENV_* TOFUENV_* TENV_*
		TERRAFORM_CLI_PATH TOFU_CLI_PATH PACKER_LOG_PATH PACKER_NO_COLOR PACKER_PLUGIN_* SHIM_*`,
	}, " "))
})

// logins matches the names in a family that hold a credential, or choose a login or a target.
var logins = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(
		`_(TOKEN|PASS|PASSWORD|PASSPHRASE|SECRET|KEY|PAT|JWT(_V\d)?|CREDENTIALS?|USER|USERNAME)(_FILE|_PATH)?$|` +
			`^(CI_REPOSITORY_URL|CI_BUILD_REPO|ACTIONS_ID_TOKEN_.*|GITHUB_(APP_.*|BASE_URL|HOST|ORG|ORGANIZATION|OWNER))$`)
})

// linkEnding matches what Kubernetes puts after a Service's name, to make the names of its variables.
var linkEnding = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^_(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT|PORT_\d+_(TCP|UDP|SCTP)(_.+)?)$`)
})

// MachineFamily returns the test of whether a name belongs to a machine's family, given the names of all that is set.
// DB_PORT, for one, is a Service link only beside a name such as DB_PORT_5432_TCP.
func MachineFamily(set []string) func(name string) bool {
	services := map[string]bool{"KUBERNETES": true}
	for _, name := range set {
		if i := strings.LastIndex(name, "_PORT_"); i > 0 && !services[name[:i]] && linkEnding().MatchString(name[i:]) {
			services[name[:i]] = true
		}
	}
	return func(name string) bool {
		for i, c := range name {
			if c == '_' && services[name[:i]] && linkEnding().MatchString(name[i:]) {
				return true
			}
		}
		return IsProxyVariable(name) || IsCertVariable(name) || matches(families(), name) && !logins().MatchString(name)
	}
}

// IsProxyVariable reports whether clients take their proxy from key, in either letter case.
func IsProxyVariable(key string) bool {
	return slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"}, strings.ToUpper(key))
}
