{
  outputs = _: rec {
    lib = (import ./. { }).lib;
    legacyPackages = lib.genAttrs [ "x86_64-linux" "aarch64-linux" ] (_: import ./. { });
  };
}
