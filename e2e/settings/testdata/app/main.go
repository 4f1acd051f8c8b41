// The one program of the images in these tests.
package main

import (
	"crypto/sha256"
	"fmt"
	"log"
	"net/http"
	"os"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func save(path, text string) { must(0, os.WriteFile(path, []byte(text), 0o644)) }

func main() {
	switch args := os.Args[2:]; os.Args[1] {
	case "serve":
		save("/tmp/args", fmt.Sprintf("%q", args))
		log.Fatal(http.ListenAndServe(":8080", nil))
	case "cat":
		os.Stdout.Write(must(os.ReadFile(args[0])))
	case "ls":
		for _, entry := range must(os.ReadDir(args[0])) {
			fmt.Println(entry.Name())
		}
	case "save-env":
		save(args[1], os.Getenv(args[0]))
	case "save-hash": // and is careless enough to print what it read
		secret := must(os.ReadFile(args[0]))
		fmt.Printf("read %s\n", secret)
		save(args[1], fmt.Sprintf("%x", sha256.Sum256(secret)))
	case "set-user-id": // which COPY --chmod cannot do in Docker 20.10
		must(0, os.Chmod(args[0], os.ModeSetuid|0o755))
	case "link":
		must(0, os.Symlink(args[0], args[1]))
	case "euid":
		fmt.Print(os.Geteuid())
	default:
		log.Fatal("no such mode")
	}
}
