package bundle

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

// Options holds what packaging needs beyond the configuration.
type Options struct {
	Dir string // absolute
	// Bucket and SharedBucket are as in [Target].
	Bucket           string
	SharedBucket     bool
	BaseImageVersion string
	Minify           bool
	Note             func(format string, args ...any)
	// Helper returns the helper for arm64 or amd64. It is called only for a sandbox with execHelper.
	Helper func(processor string) ([]byte, error)
}

// Write packages a service, in place of any package that the directory holds.
func Write(ctx context.Context, service *config.Service, options Options) (*Bundle, error) {
	if err := Check(service); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(options.Dir, 0o777); err != nil {
		return nil, err
	}
	lock, err := lockDir(ctx, options.Dir, options.Note)
	if err != nil {
		return nil, err
	}
	b := &Bundle{Zips: []Zip{}, Target: Target{service.Name, service.Stage, service.Region, options.Bucket, options.SharedBucket}, lock: lock}
	if err := b.write(ctx, service, options); err != nil {
		b.Release()
		return nil, err
	}
	return b, nil
}

func (b *Bundle) write(ctx context.Context, service *config.Service, options Options) (err error) {
	if b.Dir, err = prepare(options.Dir, service); err != nil {
		return err
	}
	inputs := template.Inputs{
		Bucket: options.Bucket, BucketInStack: options.Bucket == "",
		BaseImageVersion: options.BaseImageVersion, ArtifactHashes: map[string]string{}, Images: map[string][]string{},
	}
	for i := range service.Sandboxes {
		sandbox := &service.Sandboxes[i]
		if sandbox.InS3() {
			continue
		}
		zip, images, err := b.zipSandbox(ctx, service, sandbox, options)
		if err != nil {
			return fmt.Errorf("packaging sandbox %s: %w", sandbox.Name, err)
		}
		b.Zips, inputs.ArtifactHashes[sandbox.Name] = append(b.Zips, zip), zip.Hash
		inputs.Images[sandbox.Name] = images
	}
	if inputs.FunctionZips, err = b.zipFunctions(ctx, service, options.Note); err != nil {
		return err
	}

	built, err := template.Build(service, inputs)
	if err != nil {
		return err
	}
	for _, notice := range built.Notices {
		options.Note("%s", notice)
	}
	b.Template = built.JSON(options.Minify)
	if err := errors.Join(b.writeFile(templateFile, b.Template), b.writeJSON(uploadsFile, b.Zips)); err != nil {
		return err
	}
	// The state file is written last, so that an incomplete package cannot be read.
	return b.writeJSON(stateFile, state{&b.Target, b.FunctionZips})
}

var unsafeInFileName = regexp.MustCompile(`[^\w.-]`)

// dockerArchitectures spells processors as a Dockerfile's TARGETARCH does.
var dockerArchitectures = map[config.Architecture]string{config.ARM64: "arm64", config.X8664: "amd64"}

// zipSandbox also returns the images that the zip's Dockerfile names.
func (b *Bundle) zipSandbox(ctx context.Context, service *config.Service, sandbox *config.Sandbox, options Options) (Zip, []string, error) {
	rules := service.ArtifactRules(sandbox)
	rules.Omit = append(rules.Omit, b.Dir)
	files, notices, err := artifact.Select(rules)
	if err != nil {
		return Zip{}, nil, err
	}
	for _, notice := range notices {
		options.Note("%s", notice)
	}
	unused, err := files.Embed(sandbox.Build)
	if err != nil {
		return Zip{}, nil, err
	}
	for _, name := range unused {
		options.Note("sandbox %s: build.args.%s has no effect, since no ARG line that is built declares it", sandbox.Name, name)
	}

	processor, content := dockerArchitectures[sandbox.Architecture], files.WriteZip
	if sandbox.ExecHelper {
		program, err := options.Helper(processor)
		if err != nil {
			return Zip{}, nil, fmt.Errorf("execHelper: %w", err)
		}
		added, err := addHelper(files, program)
		if err != nil {
			return Zip{}, nil, fmt.Errorf("execHelper: %w", err)
		}
		content = func(w io.Writer) error { return zipWith(ctx, w, files, added) }
	}

	zip, err := b.writeZip(ctx, zipDir, sandbox.Name, content)
	zip.Key = template.ArtifactKey(service, sandbox, zip.Hash)
	return zip, files.Images(processor), err
}

// writeZip stores a zip under its hash, and leaves the key to the caller.
func (b *Bundle) writeZip(ctx context.Context, folder, name string, content func(io.Writer) error) (Zip, error) {
	if err := os.MkdirAll(filepath.Join(b.Dir, folder), 0o777); err != nil {
		return Zip{}, err
	}
	partial := filepath.Join(b.Dir, folder, partialZip)
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return Zip{}, err
	}
	defer os.Remove(partial)
	hash := sha256.New()
	buffered := bufio.NewWriterSize(io.MultiWriter(interruptible{ctx}, file, hash), 1<<20)
	if err = content(buffered); err == nil {
		err = buffered.Flush()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return Zip{}, err
	}

	zip := Zip{Name: name, Hash: hex.EncodeToString(hash.Sum(nil))}
	zip.File = path.Join(folder, fmt.Sprintf("%.100s-%s.zip", unsafeInFileName.ReplaceAllString(name, "_"), zip.Hash))
	return zip, os.Rename(partial, filepath.Join(b.Dir, filepath.FromSlash(zip.File)))
}

// interruptible is a writer that fails once its context has ended.
type interruptible struct {
	ctx context.Context
}

func (w interruptible) Write(p []byte) (int, error) { return len(p), w.ctx.Err() }

func (b *Bundle) writeJSON(name string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return b.writeFile(name, append(text, '\n'))
}

func (b *Bundle) writeFile(name string, content []byte) error {
	return os.WriteFile(filepath.Join(b.Dir, name), content, 0o666)
}
