"""An executor that shows whether work was shared out."""

from concurrent.futures import ThreadPoolExecutor


class Counting(ThreadPoolExecutor):
    tasks = 0

    def submit(self, *arguments):
        self.tasks += 1
        return super().submit(*arguments)
