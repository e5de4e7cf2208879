// Package launcher tells from the environment what started this process.
package launcher
