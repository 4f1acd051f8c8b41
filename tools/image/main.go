// Command image packs sandpit's programs into a container image, with no Docker and no registry.
// It writes what `docker save` would, which `docker load` and `ctr images import` both read.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

type options struct {
	tag, version, output string
	programs             string
	licence, notices     string
	roots                string
}

func main() {
	var o options
	flag.StringVar(&o.tag, "tag", "", "the image's `name`, such as registry.example.com/sandpit:1.2.0")
	flag.StringVar(&o.version, "version", "", "sandpit's `version`, for the image's label")
	flag.StringVar(&o.output, "o", "", "the `file` to write")
	flag.StringVar(&o.programs, "programs", "bin", "the `directory` of sandpit's programs, built for Linux")
	flag.StringVar(&o.licence, "licence", "LICENSE", "the `file` of sandpit's licence")
	flag.StringVar(&o.notices, "notices", "", "the `file` that tools/notices wrote")
	flag.StringVar(&o.roots, "roots", "", "a `pattern` for the PEM files of the certificate authorities to trust")
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(o options) error {
	tag, err := name.NewTag(o.tag)
	if err != nil {
		return fmt.Errorf("the image's name: %w", err)
	}
	image, err := assemble(o)
	if err != nil {
		return err
	}
	partial := o.output + ".part"
	if err := tarball.WriteToFile(partial, tag, image); err != nil {
		return errors.Join(err, os.RemoveAll(partial))
	}
	return os.Rename(partial, o.output)
}

func assemble(o options) (v1.Image, error) {
	processor, err := processorOf(o.programs)
	if err != nil {
		return nil, err
	}
	layers, err := layersOf(o)
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: processor, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"sandpit"},
			User:       fmt.Sprintf("%d:%[1]d", userID),
			Env:        []string{"PATH=/" + programDir, "SANDPIT_HOME=/" + homeDir},
			Labels: map[string]string{
				"org.opencontainers.image.title":    "sandpit",
				"org.opencontainers.image.version":  o.version,
				"org.opencontainers.image.licenses": "MIT",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layers...)
}
