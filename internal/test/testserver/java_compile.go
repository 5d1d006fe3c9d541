package testserver

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

//go:embed java/Application.java
var applicationSource string

func compileApplication(ctx context.Context, classpath string) (string, error) {
	return compileJava(ctx, classpath, "Application", applicationSource)
}

// compileJava returns a folder with a program's classes. It lies beside the
// cached jars, so all test binaries share one run of javac.
func compileJava(ctx context.Context, classpath, class, program string) (string, error) {
	cache := filepath.Dir(filepath.Dir(classpath))
	dir := filepath.Join(cache, fmt.Sprintf("application-%.6x", sha256.Sum256([]byte(classpath+program))))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	javac, err := exec.LookPath("javac")
	if err != nil {
		return "", fmt.Errorf("%w; install a JDK, 17 or later (apt-get install default-jdk-headless, or brew install openjdk)", err)
	}
	work, err := newScratch(cache, "javac")
	if err != nil {
		return "", err
	}
	defer func() { _ = work.remove() }()
	source, classes := filepath.Join(work.path, class+".java"), filepath.Join(work.path, "classes")
	if err := os.WriteFile(source, []byte(program), 0o644); err != nil {
		return "", err
	}
	if _, err := run(exec.CommandContext(ctx, javac, "-J-XX:TieredStopAtLevel=1", "-proc:none", "--release", "17", "-cp", classpath, "-d", classes, source)); err != nil {
		return "", fmt.Errorf("compile %s.java: %w", class, err)
	}
	if err := os.Rename(classes, dir); err != nil {
		if _, missing := os.Stat(dir); missing != nil { // Otherwise another test got there first.
			return "", err
		}
	}
	return dir, nil
}
