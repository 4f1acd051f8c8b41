package bundle

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/config/jsontree"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

// checkHandler refuses a zip that would deploy, and then fail at each call.
func checkHandler(service *config.Service, f *config.Function, paths []string) error {
	switch {
	case resourcesSet(service, f, "Layers", "Handler", "Code", "Runtime"):
		return nil
	case f.HasCustomRuntime() && !slices.Contains(paths, artifact.Bootstrap):
		return fmt.Errorf("the runtime %s starts a program called bootstrap, and the zip has none at its top\n"+
			"Add one, or set the handler to the directory of a Go main package, such as ./%s", f.Runtime, f.Name)
	case strings.HasPrefix(f.Runtime, "nodejs"):
		return checkNodeHandler(f, paths)
	case strings.HasPrefix(f.Runtime, "python") && !mayImportFromElsewhere(service, f):
		return checkPythonHandler(f.Handler, paths)
	}
	return nil
}

func checkNodeHandler(f *config.Function, paths []string) error {
	dir, export := path.Split(f.Handler)
	module, _, _ := strings.Cut(export, ".")
	module = path.Join(dir, module)
	has := func(endings ...string) bool {
		return slices.ContainsFunc(endings, func(ending string) bool { return slices.Contains(paths, module+ending) })
	}
	switch {
	case has("", ".js", ".mjs", ".cjs", "/index.js", "/package.json"):
		return nil
	case has(".ts", ".mts", ".cts", ".tsx"):
		return fmt.Errorf("%s is TypeScript, which sandpit does not compile\nCompile it first, and name the result in the handler or in package.artifact", module)
	case slices.ContainsFunc(paths, func(name string) bool { return strings.HasPrefix(name, "node_modules/"+module) }):
		return nil // a wrapper that a package provides
	}
	return fmt.Errorf("the zip has no %s.js, .mjs or .cjs for the handler %s\nCheck the handler and package.patterns", module, f.Handler)
}

// mayImportFromElsewhere reports whether a Python handler need not be at its usual place in the zip.
func mayImportFromElsewhere(service *config.Service, f *config.Function) bool {
	return resourcesSet(service, f, "Environment") || slices.ContainsFunc(f.Environment, func(variable config.Pair) bool {
		return variable.Key == "PYTHONPATH" || variable.Key == "AWS_LAMBDA_EXEC_WRAPPER"
	})
}

// resourcesSet reports whether the user's own CloudFormation sets any of a function's properties.
func resourcesSet(service *config.Service, f *config.Function, properties ...string) bool {
	id := template.FunctionID(f)
	for _, edit := range []*jsontree.Map{service.Resources.Map("Resources").Map(id), service.Extensions.Map(id)} {
		for property := range edit.Map("Properties").All() {
			if slices.Contains(properties, property) {
				return true
			}
		}
	}
	return false
}

// checkPythonHandler follows Lambda, which imports what is before the last dot, and reads a slash there as a dot.
func checkPythonHandler(handler string, paths []string) error {
	dot := strings.LastIndexByte(handler, '.')
	if dot < 0 {
		return fmt.Errorf("the handler %s names no function\nWrite the module and the function, such as %[1]s.handler", handler)
	}
	module := strings.TrimLeft(strings.ReplaceAll(handler[:dot], ".", "/"), "/")
	for _, name := range paths {
		// A compiled extension has a tag in its name: app.cpython-313-x86_64-linux-gnu.so.
		stem, _, _ := strings.Cut(name, ".")
		if (stem == module || stem == module+"/__init__") && slices.Contains([]string{".py", ".pyc", ".so"}, path.Ext(name)) {
			return nil
		}
		// A prebuilt zip may have a link in place of one of the module's directories.
		if strings.HasPrefix(module+"/", name+"/") && !slices.ContainsFunc(paths, func(other string) bool { return strings.HasPrefix(other, name+"/") }) {
			return nil
		}
	}
	return fmt.Errorf("the zip has no %s.py for the handler %s\nCheck the handler and package.patterns", module, handler)
}
