"""python -m bayesapprox"""

from bayesapprox.cli import main

main()
