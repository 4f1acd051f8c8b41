package bundle

import (
	"archive/zip"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

var goArchitectures = map[config.Architecture]string{config.ARM64: "arm64", config.X8664: "amd64"}

// codeSource is equal for functions that can share a zip.
type codeSource struct {
	zip, goDir, goarch, individual string
}

// functionCode is a zip that has been written.
type functionCode struct {
	zip   template.FunctionZip
	paths []string
}

// zipFunctions returns each function's zip by its name.
func (b *Bundle) zipFunctions(ctx context.Context, service *config.Service, note func(string, ...any)) (map[string]template.FunctionZip, error) {
	zips, written := map[string]template.FunctionZip{}, map[codeSource]functionCode{}
	for i := range service.Functions {
		f := &service.Functions[i]
		source, name := sourceOf(service, f)
		code, done := written[source]
		var err error
		if !done {
			code, err = b.zipFunction(ctx, service, f, name, note)
		}
		if err == nil {
			err = checkHandler(service, f, code.paths)
		}
		if err != nil {
			return nil, fmt.Errorf("packaging function %s: %w", f.Name, err)
		}
		zips[f.Name], written[source] = code.zip, code
	}
	return zips, nil
}

// sourceOf returns where a function's code comes from, and the name of its zip.
func sourceOf(service *config.Service, f *config.Function) (source codeSource, name string) {
	switch {
	case f.Code.Zip != "":
		return codeSource{zip: f.Code.Zip}, f.Name
	case f.Code.GoDir != "":
		return codeSource{goDir: f.Code.GoDir, goarch: goArchitectures[f.Architecture]}, f.Name
	case f.Code.Individual:
		return codeSource{individual: f.Name}, f.Name
	}
	return codeSource{}, service.Name
}

func (b *Bundle) zipFunction(ctx context.Context, service *config.Service, f *config.Function, name string, note func(string, ...any)) (code functionCode, err error) {
	var files *artifact.Files
	var content func(io.Writer) error
	switch {
	case f.Code.Zip != "":
		code.paths, err = pathsInZip(f.Code.Zip)
		content = func(w io.Writer) error { return copyFile(w, f.Code.Zip) }
	case f.Code.GoDir != "":
		var scratch string
		if scratch, err = os.MkdirTemp("", "sandpit-function-"); err != nil {
			return code, err
		}
		defer os.RemoveAll(scratch)
		note("Compiling function %s for %s", f.Name, f.Architecture)
		files, err = artifact.CompileGo(ctx, f.Code.GoDir, goArchitectures[f.Architecture], scratch)
	default:
		files, err = artifact.SelectFunction(service.FunctionRules(f), b.Dir)
	}
	if err != nil {
		return code, err
	}
	if files != nil {
		content = files.WriteZip
		for _, entry := range files.Entries {
			code.paths = append(code.paths, entry.Path)
		}
	}
	if i := slices.IndexFunc(code.paths, isDotenv); i >= 0 {
		note("Warning: the zip of function %s holds %s, which may have secrets", f.Name, code.paths[i])
	}

	written, err := b.writeZip(ctx, functionDir, name, content)
	code.zip = template.FunctionZip{Name: name, Hash: written.Hash}
	written.Key = code.zip.Key(service)
	b.FunctionZips = append(b.FunctionZips, written)
	return code, err
}

func isDotenv(name string) bool { return path.Base(name) == ".env" }

func pathsInZip(name string) (paths []string, err error) {
	ready, err := zip.OpenReader(name)
	if err != nil {
		return nil, fmt.Errorf("reading its package.artifact, %s: %w", name, err)
	}
	defer ready.Close()
	for _, file := range ready.File {
		paths = append(paths, path.Clean(file.Name))
	}
	return paths, nil
}

func copyFile(w io.Writer, name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}
