# Lets Observer's launcher make user namespaces on Ubuntu 24.04 and later.
# Whoever can change the program that is named here gets that right too.
abi <abi/4.0>,
include <tunables/global>

profile observer "@COMMAND@" flags=(unconfined) {
  userns,

  include if exists <local/observer>
}
