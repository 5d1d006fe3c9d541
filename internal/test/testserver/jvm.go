package testserver

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	jvmHeap = "-Xms128m -Xmx768m"
	// No collector threads and no optimizing compiler, which would take the cores that the tests need.
	// Checking the bytecode would be a fifth of a broker's start.
	jvmQuickStart = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
	// noLogs is a configuration of Logback.
	noLogs = `<configuration><root level="OFF"/></configuration>`
)

// jvm runs classes from one class path, with flags that favour a quick start.
type jvm struct {
	path, classpath string
	flags           []string
}

func newJVM(ctx context.Context, classpath func(context.Context) (string, error)) (j jvm, err error) {
	if j.path, err = exec.LookPath("java"); err != nil {
		return j, fmt.Errorf("%w; install Java 17 or later (apt-get install default-jdk-headless, or brew install openjdk)", err)
	}
	j.classpath, err = classpath(ctx)
	return j.with(strings.Fields(jvmHeap + " " + jvmQuickStart)...), err
}

// with returns a JVM that has more flags, which override earlier ones of their kind.
func (j jvm) with(flags ...string) jvm {
	j.flags = slices.Concat(j.flags, flags)
	return j
}

// archived returns a JVM that maps the classes that rehearse has loaded from an archive, which is made once. Reading and
// parsing them is a third of a broker's start. A JVM that cannot use the archive runs without it.
func (j jvm) archived(ctx context.Context, rehearse func(jvm) error) (jvm, error) {
	installed, err := os.Stat(j.path)
	if err != nil {
		return j, err
	}
	const archive = "classes.jsa"
	dir, err := cached(fmt.Sprintf("classes/%.6x", sha256.Sum256(fmt.Append(nil, j.path, installed.ModTime().Unix(), j.classpath))), func(work string) error {
		list, out := filepath.Join(work, "loaded"), filepath.Join(work, "out")
		if err := errors.Join(os.Mkdir(out, 0o755), rehearse(j.with("-XX:DumpLoadedClassList="+list))); err != nil {
			return err
		}
		loaded, err := os.ReadFile(list)
		if err != nil {
			return err
		}
		if err := os.Truncate(list, int64(bytes.LastIndexByte(loaded, '\n')+1)); err != nil { // A kill may have cut its last line.
			return err
		}
		_, err = run(exec.CommandContext(ctx, j.path, slices.Concat(j.flags, []string{
			"-Xshare:dump", "-XX:SharedClassListFile=" + list, "-XX:SharedArchiveFile=" + filepath.Join(out, archive), "-cp", j.classpath,
		})...))
		return err
	})
	return j.with("-XX:SharedArchiveFile="+filepath.Join(dir, archive), "-Xlog:cds=off"), err
}

// compile returns a JVM that also has a program's classes. All test binaries share one run of javac.
func (j jvm) compile(ctx context.Context, class, program string) (jvm, error) {
	classes, err := cached(fmt.Sprintf("jars/application-%.6x", sha256.Sum256([]byte(j.classpath+program))), func(work string) error {
		javac, err := exec.LookPath("javac")
		if err != nil {
			return fmt.Errorf("%w; install a JDK, 17 or later (apt-get install default-jdk-headless, or brew install openjdk)", err)
		}
		source := filepath.Join(work, class+".java")
		if err := os.WriteFile(source, []byte(program), 0o644); err != nil {
			return err
		}
		_, err = run(exec.CommandContext(ctx, javac, "-J-XX:TieredStopAtLevel=1", "-proc:none", "--release", "17", "-cp", j.classpath, "-d", filepath.Join(work, "out"), source))
		return err
	})
	j.classpath += string(os.PathListSeparator) + classes // An archive serves only a class path that begins with its own.
	return j, err
}

func (j jvm) command(ctx context.Context, logLevel, mainClass string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, j.path, slices.Concat(j.flags, []string{
		"-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=" + logLevel,
		"-cp", j.classpath, mainClass,
	}, args)...)
}
