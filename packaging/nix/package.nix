# The plugin-shim package, for callPackage. It needs the Go release in go.mod.
{
  lib,
  buildGoModule,
  version ? "0.1.0-devel",
}:
buildGoModule {
  pname = "plugin-shim";
  inherit version;

  src = builtins.path {
    name = "plugin-shim-source";
    path = ../..;
    # Leave out what a checkout gathers. buildGoModule refuses a vendor/.
    filter =
      path: _:
      !builtins.elem path (
        map (name: toString (../.. + "/${name}")) [ ".cache" ".git" "bin" "dist" "result" "vendor" ]
      );
  };
  vendorHash = "sha256-yxLNJnhxmYtMNbnXN6wozBVruDOz0EaCwD2+sh2Sn9c="; # kept by ./update-vendor-hash

  subPackages = [ "cmd/shim" ];
  env.CGO_ENABLED = 0;
  ldflags = [ "-s" "-w" "-X main.version=${version}" ];
  postInstall = ''
    sh packaging/furnish "$out"
  '';

  meta = {
    description = "Launcher for Terraform providers and other go-plugin plugins";
    homepage = "https://github.com/plugin-shim/plugin-shim";
    license = lib.licenses.mit;
    mainProgram = "shim";
    platforms = [ "x86_64-linux" "aarch64-linux" ];
  };
}
