resource "local_file" "hello" {
  filename = "out/hello.txt"
  content  = "hello"
}
