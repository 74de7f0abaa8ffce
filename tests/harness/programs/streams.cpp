// File streams, the standard ones, and std::filesystem.
#include <filesystem>
#include <fstream>
#include <iostream>

int main()
{
	namespace fs = std::filesystem;

	fs::create_directories("out/deep");
	std::ofstream out("out/deep/numbers");
	for (int i = 0; i < 20000; i++)
		out << i << ' ' << i * 0.5 << '\n';
	out.close();
	std::ofstream("out/deep/numbers", std::ios::app) << std::string(100000, 'x');
	std::cout << std::ifstream("out/deep/numbers").rdbuf() << std::endl;
	std::cerr << "done " << 1 << '\n';
	fs::copy_file("out/deep/numbers", "copy");
	fs::create_symlink("copy", "link");
	fs::rename("copy", "kept");
	fs::remove_all("out");
}
